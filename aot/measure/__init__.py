"""Verifying and tuning. Only `aot.measure.child` and what it imports need NumPy or touch a GPU."""
