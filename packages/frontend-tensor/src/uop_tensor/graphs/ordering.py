"""Stable orders and binary search. NaN is above every number, and -0.0 equals 0.0."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Dim, Ops, UOp, tensors
from uop.ir.node import as_node
from uop.plugins.registry import get_device
from uop.settings import current_options
from uop_tensor.graphs import joining
from uop_tensor.graphs.bitonic import STEPS, network_kernel
from uop_tensor.graphs.promotion import convert
from uop_tensor.graphs.radix import DIGIT_BITS, sorting_kernel
from uop_tensor.graphs.ties import ties_kernel
from uop_tensor.shapes import Shape, coordinates, count, number, replaced, to_dim

SHORT_ROW = 96
"""Up to here, comparing all pairs in vectors costs less than the counters of a radix sort."""
SHORT_ROW_OF_VALUES = 16
"""Up to here, it also costs less than the smallest network."""
PLACE_BITS = 12
"""A network that carries each key's place in this many bits costs less than a radix sort."""
_CHUNK_OF_A_CORE, _CHUNK_OF_A_GPU_THREAD = 16384, 512


class Machine(NamedTuple):
    """What the choice of a sort depends on. Every choice is right on every device."""

    chunk: int
    """The most elements that a task of the radix sort takes."""
    vector_bytes: int
    """0 where a network would be slow."""


def machine_of(device: str) -> Machine:
    described = get_device(device).describe(current_options())
    is_gpu = described.grid is not None and described.grid.lockstep
    chunk = _CHUNK_OF_A_GPU_THREAD if is_gpu else _CHUNK_OF_A_CORE
    return Machine(chunk, described.vector_bytes if described.shuffles else 0)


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


def _along(x: UOp, axis: int, of_rows: Callable[[UOp], UOp]) -> UOp:
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    inverse = [order.index(position) for position in range(len(order))]
    return tensors.permute(of_rows(tensors.permute(x, order)), inverse)


def _padded(rows: UOp, length: int) -> UOp:
    """With the largest key, which a stable sort leaves behind even the largest of the row's."""
    widths = [*[(0, 0)] * (len(rows.shape) - 1), (0, length - number(rows.shape[-1]))]
    return joining.pad(rows, rows.dtype.max, widths)


def _first(rows: UOp, length: Dim) -> UOp:
    return tensors.shrink(rows, (0,) * len(rows.shape), (*rows.shape[:-1], length))


def _scalars(*sizes: int) -> list[UOp]:
    return [as_node(to_dim(size, 0, 1 << 40)) for size in sizes]


def stable_order(
    x: UOp, axis: int, descending: bool, machine: Machine, k: int | None = None
) -> UOp:
    """The indices that sort each line along `axis`, or the first `k` of them."""
    taken = x.shape[axis] if k is None else to_dim(k, 0)
    if count(shape := replaced(x.shape, axis, taken)) == 0:
        return tensors.full(0, dtypes.int64, shape)

    def of_rows(rows: UOp) -> UOp:
        block = 0 if k is None else _block_to_select(number(rows.shape[-1]), k)
        if block:
            return _by_selection(rows, descending, taken, block, machine)
        places = _places(_keys(rows, descending=descending), machine, are_close=x.dtype.is_integer)
        return places if k is None else _first(places, taken)

    return _along(x, axis, of_rows).cast(dtypes.int64)


def _places(keys: UOp, machine: Machine, *, are_close: bool = False) -> UOp:
    size, bits = number(keys.shape[-1]), keys.dtype.bits
    if size <= SHORT_ROW:
        return _by_ranks(keys)
    if machine.vector_bytes and bits <= 32 and size <= 1 << PLACE_BITS:
        wide = dtypes.signed(max(2 * bits, 32))
        places = coordinates(keys.shape, len(keys.shape) - 1).cast(wide)
        return _by_network(keys.cast(wide) << PLACE_BITS | places, machine) & (1 << PLACE_BITS) - 1
    return _by_digits(keys, machine.chunk, is_adaptive=are_close and bits > 16)


def _block_to_select(size: int, k: int) -> int:
    """The length that makes blocks about as many as the elements of `k` of them, or 0 to sort."""
    block = 8
    while 2 * k * block * block < size:
        block *= 2
    return block if size > SHORT_ROW and 3 * k * block <= size else 0


def _by_selection(rows: UOp, descending: bool, k: Dim, block: int, machine: Machine) -> UOp:
    """The first `k` places. They lie in the `k` blocks whose own least keys come first.

    So one pass reads the row, whatever its order, and the rest is two small sorts.
    """
    lead, last, size = rows.shape[:-1], len(rows.shape) - 1, rows.shape[-1]
    keys = _keys(rows, descending=descending)
    blocks = to_dim((number(size) + block - 1) // block, 1)
    cut = tensors.reshape(_padded(keys, number(blocks) * block), (*lead, blocks, block))
    # In memory, or it would be computed for a sort's padding too.
    least = UOp(Ops.CONTIGUOUS, keys.dtype, (tensors.reduce(cut, Ops.MIN, [last + 1]),))
    chosen = _first(_places(least, machine), k)
    # In the order of the row, so that ties fall as they would in it.
    chosen = chosen.cast(dtypes.unsigned(32 if number(blocks) < 1 << 32 else 64))
    chosen = reordered(chosen, _places(chosen, machine), last).cast(dtypes.index)
    shape = (*lead, k, block)
    starts = tensors.expand(tensors.reshape(chosen, (*lead, k, 1)), shape) * block
    places = starts + coordinates(shape, last + 1)
    places = tensors.reshape(places, (*lead, tensors.product((k, block))))
    found = reordered(rows, places.minimum(as_node(size) - 1), last)
    candidates = (places < size).where(_keys(found, descending=descending), keys.dtype.max)
    return reordered(places, _first(_places(candidates, machine), k), last)


def has_network(shape: Shape, axis: int, machine: Machine) -> bool:
    """Whether `sorted_values` is the fastest way."""
    is_long = number(shape[axis]) > SHORT_ROW_OF_VALUES
    return bool(machine.vector_bytes and is_long and count(shape) != 0)


def sorted_values(x: UOp, axis: int, descending: bool, machine: Machine) -> UOp:
    """The elements in their stable order, found with no indices, so no gradient passes."""

    def of_rows(rows: UOp) -> UOp:
        keys = _reversible_keys(rows)
        wide = keys.cast(dtypes.signed(max(keys.dtype.bits, 32)))
        wide = ~_by_network(~wide, machine) if descending else _by_network(wide, machine)
        values = _from_reversible_keys(wide.cast(keys.dtype), x.dtype)
        if not x.dtype.is_float:
            return values
        sizes = _scalars(count(rows.shape[:-1]), number(rows.shape[-1]))
        return tensors.call(ties_kernel(x.dtype), [values, rows], sizes, writes=(0,))[0]

    return _along(x, axis, of_rows)


def _negatives_flipped(bits: UOp) -> UOp:
    """From sign and magnitude to two's complement with two zeros, and back."""
    return bits ^ (bits >> bits.dtype.bits - 1) & bits.dtype.max


def _negative_nans(dtype: DType) -> int:
    infinity = np.array(np.inf, dtype.numpy).view(dtypes.signed(dtype.bits).numpy)
    return int(dtypes.signed(dtype.bits).max) - int(infinity)


def _reversible_keys(x: UOp) -> UOp:
    """Signed integers in the order of the elements, and another for each pattern of bits."""
    signed = dtypes.signed(x.dtype.bits)
    if x.dtype.is_float:  # The negative NaNs would come first, and wrap around to come last.
        return _negatives_flipped(x.bitcast(signed)) - _negative_nans(x.dtype)
    if x.dtype.is_bool or x.dtype.is_signed:
        return x.cast(signed)
    return x.bitcast(signed) ^ signed.min


def _from_reversible_keys(keys: UOp, dtype: DType) -> UOp:
    if dtype.is_float:
        return _negatives_flipped(keys + _negative_nans(dtype)).bitcast(dtype)
    if dtype.is_bool or dtype.is_signed:
        return keys.cast(dtype)
    return (keys ^ keys.dtype.min).bitcast(dtype)


def _by_network(rows: UOp, machine: Machine) -> UOp:
    """Rows of signed integers, sorted."""
    lanes, size = machine.vector_bytes // rows.dtype.itemsize, number(rows.shape[-1])
    levels = STEPS
    while lanes << levels < size:
        levels += 1
    sizes = _scalars(count(rows.shape[:-1]), (size + lanes - 1) // lanes, levels)
    kernel = network_kernel(rows.dtype, lanes)
    (keys,) = tensors.call(kernel, [_padded(rows, lanes << levels)], sizes, writes=(0,))
    return _first(keys, rows.shape[-1])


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
    keys = _padded(rows, chunks * length)
    place = dtypes.int32 if chunks * length <= dtypes.int32.max else dtypes.int64
    _, places = tensors.call(
        sorting_kernel(rows.dtype, place, is_adaptive=is_adaptive),
        [keys, coordinates(keys.shape, rank - 1).cast(place), *rounds],
        _scalars(count(rows.shape[:-1]), chunks, length),
        writes=(0, 1),
    )
    return _first(places, rows.shape[-1])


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
