"""Act on releases: verify, promote, compare, audit, export and collect them."""
