"""What serving processes report to Redis, and what is read back from it."""
