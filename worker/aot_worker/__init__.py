"""`aot-worker`: takes compile and link jobs from Redis, and puts the results in the store."""
