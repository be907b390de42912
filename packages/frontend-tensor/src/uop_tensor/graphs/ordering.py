"""Stable orders and binary search. NaN is above every number, and -0.0 equals 0.0."""

from __future__ import annotations

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop.ir.node import as_node
from uop_tensor.graphs import joining
from uop_tensor.graphs.promotion import convert
from uop_tensor.graphs.radix import DIGIT_BITS, sorting_kernel
from uop_tensor.shapes import coordinates, count, number, replaced, to_dim

SHORT_ROW = 96
"""Up to here, comparing all pairs in vectors costs less than the counters of a radix sort."""


def _keys(x: UOp, *, descending: bool) -> UOp:
    """Unsigned integers that are ordered as the elements are to be."""
    dtype = dtypes.unsigned(x.dtype.bits)
    sign = 1 << dtype.bits - 1
    if x.dtype.is_float:
        bits = x.bitcast(dtype)
        # Negating the magnitude, and not its bits, gives both zeros one key.
        keys = x.ne(x).where(dtype.max, (bits < sign).where(bits + sign, -bits))
    else:
        keys = x.bitcast(dtype) ^ sign if x.dtype.is_signed else x.cast(dtype)
    return ~keys if descending else keys


def stable_order(x: UOp, axis: int, descending: bool, chunk: int) -> UOp:
    """The indices that sort each line along `axis`. A task takes up to `chunk` elements."""
    if count(x.shape) == 0:
        return tensors.full(0, dtypes.int64, x.shape)
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    rows = tensors.permute(_keys(x, descending=descending), order)
    if number(x.shape[axis]) <= SHORT_ROW:
        places = _by_ranks(rows)
    else:
        places = _by_digits(rows, chunk, is_adaptive=x.dtype.is_integer and x.dtype.bits > 16)
    inverse = [order.index(position) for position in range(len(order))]
    return tensors.permute(places, inverse).cast(dtypes.int64)


def _by_ranks(rows: UOp) -> UOp:
    """An element goes to the number of those that must come before it."""
    last, size = len(rows.shape) - 1, rows.shape[-1]
    pairs = (*rows.shape, size)
    own = tensors.expand(tensors.reshape(rows, (*rows.shape, 1)), pairs)
    other = tensors.expand(tensors.reshape(rows, (*rows.shape[:-1], 1, size)), pairs)
    is_earlier = coordinates(pairs, last + 1) < coordinates(pairs, last)
    precedes = (other < own) | (other.eq(own) & is_earlier)
    ranks = tensors.reduce(precedes.cast(dtypes.int32), Ops.ADD, [last + 1])
    places = coordinates(rows.shape, last)
    targets = tensors.positions_of(rows) - places + ranks.cast(dtypes.index)
    unset = tensors.full(0, dtypes.int32, rows.shape)
    return tensors.assign(unset, targets, places.cast(dtypes.int32))


def _by_digits(rows: UOp, chunk: int, *, is_adaptive: bool) -> UOp:
    rank, size = len(rows.shape), number(rows.shape[-1])
    rounds = []
    if is_adaptive:  # Integers mostly lie close together.
        rows = rows - tensors.reduce(rows, Ops.MIN, range(rank))
        span = tensors.reduce(rows, Ops.MAX, range(rank))
        shifts = range(0, rows.dtype.bits, 2 * DIGIT_BITS)
        needed = [(span >> shift).ne(0).cast(dtypes.int32) for shift in shifts]
        rounds.append(sum(needed[1:], needed[0]))
    chunks = (size + chunk - 1) // chunk
    length = (size + chunks - 1) // chunks
    # The sort is stable, so the padding stays behind even the largest keys.
    widths = [*[(0, 0)] * (rank - 1), (0, chunks * length - size)]
    keys = joining.pad(rows, rows.dtype.max, widths)
    place = dtypes.int32 if chunks * length <= dtypes.int32.max else dtypes.int64
    sizes = (count(rows.shape[:-1]), chunks, length)
    _, places = tensors.call(
        sorting_kernel(rows.dtype, place, is_adaptive=is_adaptive),
        [keys, coordinates(keys.shape, rank - 1).cast(place), *rounds],
        [as_node(to_dim(size, 0, 1 << 40)) for size in sizes],
        writes=(0, 1),
    )
    return tensors.shrink(places, (0,) * rank, rows.shape)


def reordered(x: UOp, indices: UOp, axis: int) -> UOp:
    """The elements at indices along `axis` that are known to be in range."""
    origin = (0,) * len(x.shape)
    if count(indices.shape) == 0:
        return tensors.gather(x, indices.cast(dtypes.index))
    starts = tensors.shrink(tensors.positions_of(x), origin, replaced(x.shape, axis, 1))
    steps = indices.cast(dtypes.index) * tensors.product(x.shape[axis + 1 :])
    return tensors.gather(x, tensors.expand(starts, indices.shape) + steps)


def _below(a: UOp, b: UOp) -> UOp:
    return (a < b) | (b.ne(b) & a.eq(a)) if a.dtype.is_float else a < b


def insertion_points(line: UOp, values: UOp, *, is_right: bool) -> UOp:
    """How many elements of a sorted line are below each value, or with `is_right`, not above it."""
    size = line.shape[0]
    if line.dtype.is_bool:
        line, values = convert(line, dtypes.uint8), convert(values, dtypes.uint8)
    steps: list[int] = []
    while 1 << len(steps) <= number(size):
        steps.append(1 << len(steps))
    found = tensors.full(0, dtypes.index, values.shape)
    for step in reversed(steps):
        reach = (found + step).minimum(size)
        last = tensors.gather(line, reach - 1)
        found = (~_below(values, last) if is_right else _below(last, values)).where(reach, found)
    return found.cast(dtypes.int64)
