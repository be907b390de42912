"""Kernels: plain Python loops over arrays, compiled. Use these names through `uop`."""

from uop_kernel.annotations import Array, Const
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
