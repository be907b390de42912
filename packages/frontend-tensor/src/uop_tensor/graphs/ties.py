"""The kernel that makes a sort of floats stable, after it was done by their bits.

Only zeros and NaNs can be equal and yet differ. Few rows hold a -0.0 or a NaN, and only those are
read a second time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from uop import dtypes
from uop.dtypes import DType
from uop.ir import AxisKind, Signature, UOp
from uop.ir.loops import load, loop, new_range, param, renumber, store

_ROWS, _LENGTH = (UOp.variable(name, 0, 1 << 40) for name in ("rows", "length"))


def _is_zero(x: UOp) -> UOp:
    return x.eq(0)


def _is_nan(x: UOp) -> UOp:
    return x.ne(x)


def _has_ties(given: UOp, start: UOp) -> UOp:
    i = new_range(_LENGTH)
    x = load(given, start + i)
    signed = dtypes.signed(x.dtype.bits)
    is_odd = _is_nan(x) | x.bitcast(signed).eq(signed.min)
    return loop(i, [UOp.const(0, dtypes.int32)], lambda any_: [any_ | is_odd.cast(any_.dtype)])[0]


def _in_order(
    ordered: UOp, given: UOp, start: UOp, length: UOp, is_tied: Callable[[UOp], UOp]
) -> UOp:
    """Overwrites the run of such values with those of the row, as they come."""
    i, j = new_range(length, AxisKind.ORDERED), new_range(length, AxisKind.ORDERED)
    place = is_tied(load(ordered, start + i)).where(i, length)
    (first,) = loop(i, [length], lambda least: [least.minimum(place)])

    def move(ordered: UOp, cursor: UOp) -> Sequence[UOp]:
        x = load(given, start + j)
        return store(ordered, cursor, x, is_tied(x)), is_tied(x).where(cursor + 1, cursor)

    return loop(j, [ordered, start + first], move)[0]


@cache
def ties_kernel(dtype: DType) -> UOp:
    """Its buffers are the sorted rows, which it writes, and the rows as they were given."""
    ordered, given = (param(slot, dtype, _ROWS * _LENGTH) for slot in range(2))
    row = new_range(_ROWS)
    start = row * _LENGTH
    length = _has_ties(given, start).ne(0).where(_LENGTH, 0)

    def one_row(ordered: UOp) -> Sequence[UOp]:
        ordered = _in_order(ordered, given, start, length, _is_zero)
        return [_in_order(ordered, given, start, length, _is_nan)]

    signature = Signature("restore_ties", 2, ("rows", "length"))
    return renumber(UOp.sink(*loop(row, [ordered], one_row), arg=signature))
