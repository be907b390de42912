"""Kernel passes: from a kernel's ranges to loops that a backend can render."""
