"""Reverse-mode derivatives and batching, from graph to graph. Nothing here computes a value."""

from uop_autodiff.reverse import vjp

__all__ = ["vjp"]
