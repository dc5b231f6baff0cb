"""The expression language: its syntax, its types, and its meaning in NumPy.

Only `reference` needs more than the standard library.
"""
