"""Evaluates the IR at every level with NumPy. It is slow, and is the oracle in tests."""

from uop_interp.memory import UndefinedBehaviorError
from uop_interp.program import run_kernel
from uop_interp.tensor_level import evaluate

__all__ = ["UndefinedBehaviorError", "evaluate", "run_kernel"]
