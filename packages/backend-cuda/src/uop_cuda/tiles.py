"""Reads a vector of positions as a tile: a first position, and strides for rows and columns."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from uop import dtypes
from uop.ir import Ops, UOp


class Tile(NamedTuple):
    start: UOp
    row_stride: int
    column_stride: int


class _Split(NamedTuple):
    """A vector as one scalar for all lanes, plus a number for each."""

    shared: UOp
    offsets: Sequence[int]


_ZERO = UOp.const(0)
# These hold for operands that are not negative.
_ON_NUMBERS: dict[Ops, Callable[[int, int], int]] = {
    Ops.FLOORDIV: operator.floordiv,
    Ops.TRUNCDIV: operator.floordiv,
    Ops.MOD: operator.mod,
    Ops.REM: operator.mod,
    Ops.SHR: operator.rshift,
    Ops.AND: operator.and_,
}


def moved(position: UOp, offset: int) -> UOp:
    return position + offset if offset else position


def _as_index(x: UOp) -> UOp:
    """Without a detour through a narrower type, which would hide what it is a multiple of."""
    if x.op is Ops.CAST and x.src[0].dtype is dtypes.index and x.src[0].bounds == x.bounds:
        return x.src[0]
    return x.cast(dtypes.index)


def strides_of(numbers: Sequence[int], columns: int) -> tuple[int, int] | None:
    """Those with which the numbers of a row-major matrix go down and across, if there are any."""
    first, down, across = numbers[0], numbers[columns] - numbers[0], numbers[1] - numbers[0]
    expected = (first + n // columns * down + n % columns * across for n in range(len(numbers)))
    return (down, across) if all(map(operator.eq, numbers, expected)) else None


def tile_of(position: UOp, columns: int) -> Tile | None:
    """A scalar position stands for neighbours, as it does in a load."""
    if position.dtype.lanes == 1:
        return Tile(position, columns, 1)
    splits: dict[UOp, _Split] = {}
    for node in position.toposort(lambda node: node.dtype.lanes > 1):
        if not node.dtype.is_integer or (split := _split(node, splits)) is None:
            return None
        splits[node] = split
    shared, offsets = splits[position]
    strides = strides_of(offsets, columns)
    return None if strides is None else Tile(moved(shared, offsets[0]), *strides)


def _split(node: UOp, splits: dict[UOp, _Split]) -> _Split | None:
    op, lanes = node.op, node.dtype.lanes
    if op is Ops.CONST:
        return _Split(_ZERO, [node.arg] * lanes)
    if op is Ops.VECTOR:
        are_numbers = all(lane.op is Ops.CONST for lane in node.src)
        return _Split(_ZERO, [lane.arg for lane in node.src]) if are_numbers else None
    # Narrower integers wrap, so sums of them cannot be taken apart.
    low, high = node.bounds
    if node.dtype.scalar is not dtypes.index and (low <= node.dtype.min or high >= node.dtype.max):
        return None
    if op is Ops.BROADCAST:
        return _Split(_as_index(node.src[0]), [0] * lanes)
    if op is Ops.CAST:
        return splits[node.src[0]]
    if len(node.src) != 2 or not all(map(splits.__contains__, node.src)):
        return None
    a, b = splits[node.src[0]], splits[node.src[1]]
    if op in (Ops.ADD, Ops.SUB):
        combine = operator.add if op is Ops.ADD else operator.sub
        shared = a.shared if b.shared is _ZERO else combine(a.shared, b.shared)
        return _Split(shared, list(map(combine, a.offsets, b.offsets)))
    if op is Ops.MUL and node.src[0].op is Ops.CONST:
        a, b = b, a
    if b.shared is not _ZERO or len(set(b.offsets)) > 1:
        return None
    number = b.offsets[0]
    if op is Ops.MUL or (op is Ops.SHL and number >= 0):
        factor = number if op is Ops.MUL else 1 << number
        shared = _ZERO if a.shared is _ZERO else a.shared * factor
        return _Split(shared, [offset * factor for offset in a.offsets])
    if op in _ON_NUMBERS and a.shared is _ZERO and number > 0 and min(a.offsets) >= 0:
        return _Split(_ZERO, [_ON_NUMBERS[op](offset, number) for offset in a.offsets])
    return None
