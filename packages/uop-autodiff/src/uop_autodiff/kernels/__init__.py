"""Kernels that are derived from a loop-level kernel: its adjoint, and what that needs."""
