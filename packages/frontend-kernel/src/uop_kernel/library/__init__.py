"""What the functions of Python, `math`, NumPy and uop build when a kernel calls them."""

# Each module adds its rules to the table as it is imported.
from uop_kernel.library import (  # noqa: F401
    atomics,
    creation,
    elementary,
    linalg,
    printing,
    random,
    representation,
)
from uop_kernel.library.prelude import written_form
from uop_kernel.library.rules import rule_for

__all__ = ["rule_for", "written_form"]
