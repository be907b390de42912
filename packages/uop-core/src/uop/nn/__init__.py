"""Neural networks. A real package, so that `import uop.nn.functional` works everywhere."""

from uop.nn import functional

__all__ = ["functional"]
