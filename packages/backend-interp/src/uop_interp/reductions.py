"""Reductions, scans and combining writes.

A reduction may run in any order, so a float sum is as exact as float64 makes it. A scan and a
combining write are defined in order, so they round at every step.
"""

from __future__ import annotations

import numpy as np

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.ir import Ops
from uop.ir.tensors import identity_of
from uop_interp.elementwise import constant
from uop_interp.rounding import Value, cast

_UFUNCS: dict[Ops, np.ufunc] = {
    Ops.ADD: np.add,
    Ops.MUL: np.multiply,
    Ops.MAX: np.maximum,
    Ops.MIN: np.minimum,
    Ops.AND: np.bitwise_and,
    Ops.OR: np.bitwise_or,
    Ops.XOR: np.bitwise_xor,
}


class Accumulator:
    """A reduction that is given its elements a piece at a time, and rounds at the end."""

    def __init__(self, op: Ops, dtype: DType, start: Scalar | None = None) -> None:
        self._ufunc, self._dtype = _UFUNCS[op], dtype
        if dtype.is_float and op is Ops.ADD:
            self._wide = dtypes.float64
        else:
            self._wide = dtypes.widened(dtype)
        start = identity_of(op, dtype) if start is None else start
        self._total = self._identity = constant(start, self._wide)

    def add(self, piece: Value, axes: tuple[int, ...]) -> None:
        part = self._ufunc.reduce(piece, axes, self._wide.numpy, initial=self._identity)
        self._total = self._ufunc(self._total, part)

    def result(self) -> Value:
        return cast(self._total, self._wide, self._dtype)


def reduce(op: Ops, dtype: DType, x: Value, axes: tuple[int, ...]) -> Value:
    accumulator = Accumulator(op, dtype)
    accumulator.add(x, axes)
    return accumulator.result()


def reduce_lanes(op: Ops, dtype: DType, x: Value) -> Value:
    """Only the lanes take part, so their sum is -0.0 if all of them are."""
    accumulator = Accumulator(op, dtype, -0.0 if dtype.is_float and op is Ops.ADD else None)
    accumulator.add(x, (0,))
    return accumulator.result()


def scan(op: Ops, x: Value, axis: int) -> Value:
    return _UFUNCS[op].accumulate(x, axis, x.dtype)


def scatter(op: Ops | None, data: Value, positions: Value, values: Value) -> None:
    """Write in row-major order: the last value for a position wins, or `op` combines them."""
    positions, values = (np.ravel(x) for x in np.broadcast_arrays(positions, values))
    if op is None:
        data[positions] = values
    else:
        _UFUNCS[op].at(data, positions, values)
