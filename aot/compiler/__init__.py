"""Turning recipes into objects, and objects into libraries. Only `driver` imports the DSL."""
