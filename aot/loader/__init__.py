"""The loader: fetch, verify and launch. It imports no compiler and no framework."""
