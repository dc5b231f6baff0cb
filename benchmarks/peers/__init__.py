"""cute-aot beside its peers, in one run: `make bench`."""
