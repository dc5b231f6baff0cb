"""Judge recorded calls against a release: rank misses, check coverage and patch manifests."""
