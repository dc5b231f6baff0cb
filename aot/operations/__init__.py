"""The life of a release after its build: promote, compare, copy, check and expire."""
