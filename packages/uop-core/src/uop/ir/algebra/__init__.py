"""Simplification that never changes an answer.

On floats, rules use only identities that IEEE 754 makes exact. On integers that wrap, they use
only what holds with wrapping. The algebra of the integers is for the dtype `index`.
"""

from uop.ir.algebra.linear import LinearForm, linear_form
from uop.ir.algebra.simplifier import RULES, simplify
from uop.ir.algebra.validity import simplify_under

__all__ = ["RULES", "LinearForm", "linear_form", "simplify", "simplify_under"]
