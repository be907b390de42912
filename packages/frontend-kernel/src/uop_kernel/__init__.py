"""Kernels: plain Python loops over arrays, compiled. Use these names through `uop`.

Each is imported at its first use, so that a program of tensors alone never loads the translator.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uop_kernel.intrinsics import (
        atomic_add,
        atomic_and,
        atomic_max,
        atomic_min,
        atomic_or,
        atomic_sub,
        atomic_xor,
        parallel,
        random_bits,
        random_normal,
        random_uniform,
    )
    from uop_kernel.kernels import Kernel, kernel

    # Their subscripts are values, such as a dtype, which no type checker takes for types.
    Array: Any
    Const: Any

__all__ = [
    "Array",
    "Const",
    "Kernel",
    "atomic_add",
    "atomic_and",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_sub",
    "atomic_xor",
    "kernel",
    "parallel",
    "random_bits",
    "random_normal",
    "random_uniform",
]
_MODULES = {
    "Array": "annotations",
    "Const": "annotations",
    "Kernel": "kernels",
    "kernel": "kernels",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'intrinsics')}"), name)
