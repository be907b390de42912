"""What the functions of Python, `math`, NumPy and uop build when a kernel calls them."""

from uop_kernel.library import atomics, creation, elementary, matrices, printing, python
from uop_kernel.library.rules import rule_for

__all__ = ["atomics", "creation", "elementary", "matrices", "printing", "python", "rule_for"]
