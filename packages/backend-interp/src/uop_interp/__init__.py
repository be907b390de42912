"""Evaluates the IR at every level with NumPy. It is slow, and is the oracle in tests.

Its names are imported at their first use, so that loading the plugin costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uop_interp.memory import UndefinedBehaviorError
    from uop_interp.program import run_kernel
    from uop_interp.tensor_level import evaluate

__all__ = ["UndefinedBehaviorError", "evaluate", "run_kernel"]
_MODULES = {"UndefinedBehaviorError": "memory", "evaluate": "tensor_level", "run_kernel": "program"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
