"""A kernel's arguments and allocations, and the checks on every access to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop.dtypes import DType, Scalar
from uop.errors import UopError
from uop.ir import Ops, UOp
from uop_interp.elementwise import constant
from uop_interp.rounding import Value

POISON = 0xFF
"""Every byte of fresh memory: NaN as a float, and out of range as a position."""


class UndefinedBehaviorError(UopError, RuntimeError):
    """A program did something that the IR gives no meaning, such as an access out of range."""


def variable_value(variable: UOp, values: Mapping[str, Scalar]) -> Value:
    name, low, high = variable.arg
    if name not in values:
        raise ValueError(f"the variable {name!r} has no value. Those given are {list(values)}.")
    if values[name] < low or values[name] > high:
        raise UndefinedBehaviorError(
            f"the variable {name!r} is {values[name]}, outside its bounds [{low}, {high}]"
        )
    return constant(values[name], variable.dtype)


def out_of_range(memory: UOp, position: int, size: int) -> UndefinedBehaviorError:
    name = f"PARAM {memory.arg}" if memory.op is Ops.PARAM else memory.op.name
    return UndefinedBehaviorError(
        f"position {position} is out of range for {name}, of {size} {memory.dtype.scalar} elements"
    )


def check_positions(memory: UOp, positions: Value, size: int) -> None:
    if positions.size:
        for position in (positions.min(), positions.max()):
            if not 0 <= position < size:
                raise out_of_range(memory, position, size)


class Arguments:
    """What one run of a kernel is given."""

    def __init__(
        self, buffers: Sequence[NDArray[Any]], scalars: Mapping[str, Scalar], *, poisoned: bool
    ) -> None:
        self.buffers, self.scalars = buffers, scalars
        self._poisoned = poisoned
        self.may_have_read_poison = False

    def allocate(self, dtype: DType, size: int) -> NDArray[Any]:
        """Memory for an `ALLOC`: poison, or zeros in a run that shows whether poison mattered."""
        byte = _poison_byte(dtype.numpy) if self._poisoned else 0
        return np.full(size * dtype.itemsize, byte, np.uint8).view(dtype.numpy)

    def note_read(self, memory: UOp, values: Value) -> None:
        if memory.op is Ops.ALLOC and not self.may_have_read_poison:
            element = bytes([_poison_byte(values.dtype)]) * values.dtype.itemsize
            self.may_have_read_poison = element in values.tobytes()


def _poison_byte(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.kind == "b" else POISON
