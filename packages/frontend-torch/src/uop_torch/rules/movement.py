"""Views and joins. They move no data: each becomes arithmetic on the indices of its readers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from uop import dtypes
from uop.ir import UOp, Window, tensors
from uop_tensor.graphs import joining
from uop_tensor.graphs.updates import HAS_MEMORY
from uop_tensor.shapes import coordinates, parse_reshape, replaced
from uop_torch.rules.operands import Dims, at_least_1d, axes_of, axis_of, permuted, sizes, swapped
from uop_torch.rules.table import Call, rule


@rule("alias detach lift_fresh")
def alias(call: Call, x: UOp) -> UOp:
    return x


@rule("view _unsafe_view _reshape_alias")
def view(call: Call, x: UOp, shape: Sequence[int], *_: Any) -> UOp:
    return tensors.reshape(x, parse_reshape(x.shape, shape))


@rule("permute")
def permute(call: Call, x: UOp, dims: Sequence[int]) -> UOp:
    return permuted(x, [axis_of(x, dim) for dim in dims])


@rule("t transpose.int")
def transpose(call: Call, x: UOp, first: int = 0, second: int = -1) -> UOp:
    return swapped(x, first, second)


@rule("expand")
def expand(call: Call, x: UOp, shape: Sequence[int], implicit: bool) -> UOp:
    ends = enumerate(shape, -len(shape))
    return tensors.expand(x, [x.shape[axis] if size == -1 else size for axis, size in ends])


@rule("squeeze squeeze.dim squeeze.dims")
def squeeze(call: Call, x: UOp, dims: Dims = None) -> UOp:
    axes = () if dims == [] else axes_of(x, dims)
    return tensors.reshape(x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in axes])


@rule("unsqueeze")
def unsqueeze(call: Call, x: UOp, dim: int) -> UOp:
    axis = dim % (len(x.shape) + 1)
    return tensors.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@rule("flip")
def flip(call: Call, x: UOp, dims: Sequence[int]) -> UOp:
    return tensors.flip(x, axes_of(x, dims)) if dims else x


@rule("slice.Tensor")
def cut(call: Call, x: UOp, dim: int, start: int | None, end: int | None, step: int = 1) -> UOp:
    axis, rank = axis_of(x, dim), len(x.shape)
    taken = range(sizes(x)[axis])[start:end:step]
    shape = replaced(x.shape, axis, len(taken))
    if not taken:
        return tensors.full(0, x.dtype, shape)
    steps = [step if other == axis else 1 for other in range(rank)]
    return tensors.shrink(x, replaced((0,) * rank, axis, taken.start), shape, steps)


@rule("select.int")
def select(call: Call, x: UOp, dim: int, index: int) -> UOp:
    start = range(sizes(x)[dim])[index]
    return squeeze(call, cut(call, x, dim, start, start + 1), dim)


@rule("split_with_sizes")
def split_with_sizes(call: Call, x: UOp, lengths: Sequence[int], dim: int) -> list[UOp]:
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [cut(call, x, dim, start, end) for start, end in ends]


@rule("split.Tensor")
def split(call: Call, x: UOp, length: int, dim: int) -> list[UOp]:
    starts = range(0, sizes(x)[dim], length or 1) or [0]
    return [cut(call, x, dim, start, start + length) for start in starts]


@rule("unfold")
def unfold(call: Call, x: UOp, dim: int, taps: int, step: int) -> UOp:
    lines, axis = at_least_1d(x), axis_of(x, dim)
    count = (sizes(lines)[axis] - taps) // step + 1
    lines = cut(call, lines, axis, 0, (count - 1) * step + taps)
    windows = tensors.windows(lines, Window(axis, step, 1), count, taps)
    others = [other for other in range(len(windows.shape)) if other != axis + 1]
    return permuted(windows, [*others, axis + 1]) if x.shape else tensors.reshape(windows, (taps,))


def _diagonal_positions(x: UOp, offset: int, first: int, second: int) -> UOp:
    first, second = axis_of(x, first), axis_of(x, second)
    strides = [math.prod(sizes(x)[axis + 1 :]) for axis in range(len(x.shape))]
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(sizes(x)[first] - row, sizes(x)[second] - column), 0)
    others = [axis for axis in range(len(x.shape)) if axis not in (first, second)]
    shape = (*[x.shape[axis] for axis in others], length)
    positions = coordinates(shape, len(others)) * (strides[first] + strides[second])
    for place, axis in enumerate(others):
        positions = positions + coordinates(shape, place) * strides[axis]
    return positions + (row * strides[first] + column * strides[second])


@rule("diagonal")
def diagonal(call: Call, x: UOp, offset: int, first: int, second: int) -> UOp:
    return tensors.gather(x, _diagonal_positions(x, offset, first, second))


def _written(x: UOp, positions: UOp, new: UOp) -> UOp:
    if 0 in positions.shape:
        return x
    return tensors.assign(x, positions, tensors.expand(new.cast(x.dtype), positions.shape))


@rule("diagonal_scatter")
def diagonal_scatter(call: Call, x: UOp, new: UOp, offset: int, first: int, second: int) -> UOp:
    return _written(x, _diagonal_positions(x, offset, first, second), new)


def _starts_its_memory(node: Node) -> bool:
    x = node.all_input_nodes[0].meta["val"]
    return bool(x.is_contiguous()) and statically_known_true(x.storage_offset() == 0)


@rule("as_strided_scatter", only_if=_starts_its_memory)
def strided_scatter(
    call: Call, x: UOp, new: UOp, shape: Sequence[int], strides: Sequence[int], offset: int | None
) -> UOp:
    positions = tensors.full(offset or 0, dtypes.index, shape)
    for axis, stride in enumerate(strides):
        positions = positions + coordinates(positions.shape, axis) * stride
    if 0 not in shape and positions.bounds.high >= math.prod(sizes(x)):
        raise IndexError(f"strides {strides} from {offset} reach past a tensor of shape {x.shape}")
    return _written(x, positions, new)


@rule("slice_scatter")
def slice_scatter(
    call: Call, x: UOp, new: UOp, dim: int, start: int | None, end: int | None, step: int = 1
) -> UOp:
    """A selection fuses with its neighbours. Memory that exists is cheaper to write in part."""
    axis, taken = axis_of(x, dim), range(sizes(x)[dim])[start:end:step]
    if step != 1 or not taken or tensors.unshaped(x).op in HAS_MEMORY:
        return _written(x, cut(call, tensors.positions_of(x), dim, start, end, step), new)
    new = tensors.expand(new.cast(x.dtype), replaced(x.shape, axis, len(taken)))
    placed = tensors.pad(new, replaced((0,) * len(x.shape), axis, taken.start), x.shape)
    at = coordinates(x.shape, axis)
    return ((at >= taken.start) & (at < taken.stop)).where(placed, x)


@rule("select_scatter")
def select_scatter(call: Call, x: UOp, new: UOp, dim: int, index: int) -> UOp:
    axis, start = axis_of(x, dim), range(sizes(x)[dim])[index]
    new = tensors.expand(new, (*x.shape[:axis], *x.shape[axis + 1 :]))
    return slice_scatter(call, x, unsqueeze(call, new, axis), axis, start, start + 1)


@rule("cat")
def concatenate(call: Call, parts: Sequence[UOp], dim: int) -> UOp:
    """An empty vector may stand beside tensors of any shape."""
    kept = [part for part in parts if part.shape != (0,)] or parts
    return joining.concat([part.cast(call.dtype) for part in kept], dim)


@rule("repeat")
def repeat(call: Call, x: UOp, counts: Sequence[int]) -> UOp:
    pairs = list(zip(counts, (1,) * (len(counts) - len(x.shape)) + sizes(x), strict=True))
    apart = tensors.reshape(x, [n for _, size in pairs for n in (1, size)])
    repeated = tensors.expand(apart, [n for pair in pairs for n in pair])
    return tensors.reshape(repeated, [count * size for count, size in pairs])


@rule("tril triu")
def triangle(call: Call, x: UOp, offset: int) -> UOp:
    last = len(x.shape) - 1
    above = coordinates(x.shape, last) - coordinates(x.shape, last - 1)
    is_lower = call.node.target is torch.ops.aten.tril.default
    return (above <= offset if is_lower else above >= offset).where(x, 0)


@rule("sym_size.int")
def size_of(call: Call, x: UOp, dim: int) -> int:
    return sizes(x)[dim]


@rule("sym_numel")
def count_of(call: Call, x: UOp) -> int:
    return math.prod(sizes(x))
