"""`aot-worker`: takes jobs from Redis, and puts the results in the store."""
