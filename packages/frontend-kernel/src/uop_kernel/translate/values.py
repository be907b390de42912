"""What an expression stands for while a kernel is translated.

A value is a `Number`, a `View`, a tuple of values, or any other Python object, which is then known
at compile time. Python's own numbers stay exact until they meet a dtype.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Dim, Ops, UOp
from uop.ir.tensors import neutral_of
from uop_kernel.source import RefusalError

Value = Any


class ScalarType(NamedTuple):
    dtype: DType
    weak: bool = False
    """It gives way to the dtype of what it meets, as a Python number does in NumPy."""

    def __str__(self) -> str:
        if not self.weak:
            return self.dtype.name
        return "float" if self.dtype.is_float else "bool" if self.dtype.is_bool else "int"


BOOL = ScalarType(dtypes.bool_, weak=True)
INT = ScalarType(dtypes.index, weak=True)


@dataclass(frozen=True, slots=True)
class Number:
    node: UOp
    weak: bool = False


def number(node: UOp, weak: bool) -> Value:
    """A weak constant is a Python number."""
    return node.arg if weak and node.op is Ops.CONST else Number(node, weak)


def integer(dim: Dim) -> Value:
    return number(dim, weak=True) if isinstance(dim, UOp) else dim


def is_constant(value: Value) -> bool:
    return type(value) in (bool, int, float)


def is_scalar(value: Value) -> bool:
    return isinstance(value, Number) or is_constant(value)


Contents = UOp | tuple[UOp, ...]
"""A version of a memory, or a node for each element of a small array."""


@dataclass(eq=False)
class Place:
    """What holds an array's elements."""

    key: Hashable
    """The same in every pass of the translation."""
    dtype: DType
    scopes: tuple[UOp, ...]
    """Those that were open when it was made."""
    first: Contents
    origins: frozenset[Hashable]
    """Its own key, or for a copy made where paths meet, those of the places that it may be."""
    is_writable: bool = True

    @property
    def is_memory(self) -> bool:
        return isinstance(self.first, UOp)


@dataclass(frozen=True, slots=True)
class View:
    """An array. Strides and the offset count elements."""

    place: Place
    shape: tuple[Dim, ...]
    strides: tuple[Dim, ...]
    offset: Dim = 0
    guard: UOp | None = None
    """The assertion after which the offset is known to be in range."""


class Unusable(NamedTuple):
    """Stands for a value that has no one meaning. Only reading it is an error."""

    problem: str
    advice: str

    def refusal(self) -> RefusalError:
        return RefusalError(self.problem, self.advice)


def is_array(value: object) -> bool:
    """A NumPy scalar is a number, though it has `__dlpack__` in newer releases."""
    if isinstance(value, np.generic):
        return False
    return hasattr(type(value), "__dlpack__") or hasattr(type(value), "__uop_wrap__")


def from_python(value: object) -> Value:
    """An object from outside the kernel, other than an array."""
    if isinstance(value, np.generic) and value.dtype in _NUMPY_DTYPES:
        return Number(UOp.const(value.item(), dtypes.as_dtype(value.dtype)))
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return kind(value)
    return value


_NUMPY_DTYPES = frozenset(dtype.numpy for dtype in dtypes.TENSOR_DTYPES)


def describe(value: Value) -> str:
    if isinstance(value, Number):
        return f"a number ({ScalarType(value.node.dtype, value.weak)})"
    if isinstance(value, View):
        sizes = ", ".join("n" if isinstance(size, UOp) else str(size) for size in value.shape)
        return f"an array ({value.place.dtype}[{sizes}])"
    if type(value) is tuple:
        return f"a tuple of {len(value)}"
    return repr(value)


def add(a: Dim, b: Dim) -> Dim:
    return b if a == 0 else a if b == 0 else a + b


def multiply(a: Dim, b: Dim) -> Dim:
    return 0 if 0 in (a, b) else b if a == 1 else a if b == 1 else a * b


def row_major(shape: tuple[Dim, ...]) -> tuple[Dim, ...]:
    strides: list[Dim] = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = multiply(shape[axis], strides[axis])
    return tuple(strides)


def identity(op: Ops, dtype: DType) -> UOp:
    """The constant that leaves any operand of `op` exactly as it is."""
    return UOp.const(neutral_of(op, dtype), dtype)
