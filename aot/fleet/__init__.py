"""Builds on other machines. The store is the truth, and Redis only carries work."""
