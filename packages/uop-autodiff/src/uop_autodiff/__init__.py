"""Reverse-mode derivatives and batching, from graph to graph. Nothing here computes a value."""

from uop_autodiff.kernels.adjoint import adjoint_of
from uop_autodiff.reverse import vjp

__all__ = ["adjoint_of", "vjp"]
