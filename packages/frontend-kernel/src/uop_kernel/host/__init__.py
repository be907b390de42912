"""Calls on NumPy arrays, which run at once and in place."""
