"""Operators that read a shape, or move elements without looking at them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np

import uop
from uop import Tensor
from uop.errors import AxisError, ModelError, ShapeError
from uop_onnx.registry import Call, operator
from uop_onnx.scalars import scalar
from uop_onnx.values import Array, Value, shape_of
from uop_tensor.shapes import parse_axis

Either = TypeVar("Either", Tensor, Array)
"""A rule for either kind of array also folds shapes on the host."""


def axis_of(x: Tensor | Array, axis: int, extra: int = 0) -> int:
    return parse_axis(axis, x.shape, "it", extra)


def along(x: Tensor, axis: int, key: Any) -> Tensor:
    return x[*(slice(None),) * axis_of(x, axis), key]


@operator("Shape", raw=True)
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(shape_of(x)[start:end], np.int64)


@operator("Size", raw=True)
def size(x: Value) -> Array:
    return np.array(math.prod(shape_of(x)), np.int64)


@operator("Identity", raw=True)
def identity(x: Value) -> Value:
    return x


@operator("Reshape", known=["shape"], moves=True)
def reshape(x: Either, shape: Sequence[int], *, allowzero: int = 0) -> Either:
    return x.reshape(
        tuple(x.shape[n] if size == 0 and not allowzero else size for n, size in enumerate(shape))
    )


@operator("Flatten", moves=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    cut = axis if axis == x.ndim else axis_of(x, axis)
    return x.reshape((math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


def _several(numbers: Sequence[int] | int) -> Sequence[int]:
    return [numbers] if isinstance(numbers, int) else numbers


@operator("Squeeze", known=["axes"], moves=True)
def squeeze(x: Either, axes: Sequence[int] | None = None) -> Either:
    return x.squeeze(None if axes is None else tuple(_several(axes)))


@operator("Unsqueeze", known=["axes"], moves=True)
def unsqueeze(x: Either, axes: Sequence[int]) -> Either:
    rank = x.ndim + len(_several(axes))
    new = {axis_of(x, axis, rank - x.ndim) for axis in _several(axes)}
    if len(new) + x.ndim != rank:
        raise AxisError(f"the axes {axes} repeat")
    sizes = iter(x.shape)
    return x.reshape(tuple(1 if axis in new else next(sizes) for axis in range(rank)))


@operator("Transpose", moves=True)
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return uop.permute_dims(x, tuple(reversed(range(x.ndim))) if perm is None else perm)


@operator("Expand", known=["shape"], moves=True)
def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    return uop.broadcast_to(x, uop.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile", known=["repeats"], moves=True)
def tile(x: Tensor, repeats: Sequence[int]) -> Tensor:
    if len(repeats) != x.ndim:
        raise ShapeError(f"the shape {x.shape} needs {x.ndim} repeats, not {list(repeats)}")
    return uop.tile(x, tuple(repeats))


@operator("Concat", moves=True)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return uop.concat(parts, axis=axis)


@operator("Slice", known=["starts", "ends", "axes", "steps"], moves=True)
def slice_(
    x: Either,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> Either:
    key = [slice(None)] * x.ndim
    axes = range(len(starts)) if axes is None else axes
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        length = x.shape[axis_of(x, axis)]
        # Going backward from before the first element, ONNX takes that one and Python takes none.
        taken = range(length)[max(start, -length) : end : step]
        if len(taken) > 1:
            key[axis] = slice(taken.start, taken.stop if taken.stop >= 0 else None, step)
        else:  # Its step may be too large for arithmetic on indices.
            key[axis] = slice(taken.start, taken.start + 1) if taken else slice(0)
    return x[tuple(key)]


def pieces(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    if sum(sizes) != x.shape[axis_of(x, axis)] or min(sizes, default=0) < 0:
        raise ShapeError(f"cannot split axis {axis} of {x.shape} into the sizes {list(sizes)}")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [along(x, axis, slice(start, stop)) for start, stop in edges]


@operator("Split", known=["split"], moves=True)
def split(
    x: Tensor,
    split: Sequence[int] | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    call: Call,
) -> tuple[Tensor, ...]:
    if num_outputs not in (None, call.outputs):
        raise ModelError(f"num_outputs is {num_outputs}, but the node has {call.outputs} outputs")
    if not split:
        length = x.shape[axis_of(x, axis)]
        most = -(-length // call.outputs)
        split = [max(0, min(most, length - n * most)) for n in range(call.outputs)]
    return tuple(pieces(x, split, axis))


@operator("Pad", known=["pads", "axes"], moves=True)
def pad(
    x: Tensor,
    pads: Sequence[int],
    value: Tensor | float | None = None,
    axes: Sequence[int] | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    axes = range(x.ndim) if axes is None else axes
    if len(pads) != 2 * len(axes):
        raise ShapeError(f"{len(axes)} axes need {2 * len(axes)} pads, not {list(pads)}")
    if isinstance(value, Tensor):
        value = value.reshape(()) if value.size else None
    fill = x.dtype.numpy.type(0).item() if value is None else value
    for given, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        axis = axis_of(x, given)
        length = x.shape[axis] + before + after
        if length < 0:
            raise ShapeError(f"cannot crop {-before - after} from axis {axis} of {x.shape}")
        if mode == "constant":  # What is cropped may be padding.
            widths = [(0, 0)] * x.ndim
            widths[axis] = (max(before, 0), max(after, 0))
            x = uop.pad(x, widths, constant_values=fill) if any(widths[axis]) else x
            x = along(x, axis, slice(max(-before, 0), max(-before, 0) + length))
            continue
        x = along(x, axis, slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0)))
        if before > 0 or after > 0:
            positions = uop.arange(length, device=x.device) - max(before, 0)
            x = along(x, axis, _mirrored(positions, x.shape[axis], mode))
    return x


def _mirrored(positions: Tensor, length: int, mode: str) -> Tensor:
    """The element of a line that each position inside or outside it takes."""
    if mode == "edge":
        return uop.clip(positions, 0, length - 1)
    if mode == "wrap":
        return positions % length
    return length - 1 - abs(positions % max(2 * length - 2, 1) - (length - 1))


@operator("Trilu", known=["k"], moves=True)
def trilu(x: Tensor, k: int | list[int] = 0, *, upper: int = 1) -> Tensor:
    diagonal = scalar(k)
    return uop.triu(x, k=diagonal) if upper else uop.tril(x, k=diagonal)


@operator("ReverseSequence", moves=True)
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    x = uop.moveaxis(x, (batch_axis, time_axis), (0, 1))
    rows, steps = (uop.arange(size, device=x.device) for size in x.shape[:2])
    source = uop.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
    return uop.moveaxis(x[rows[:, None], source], (0, 1), (batch_axis, time_axis))


BlockOrder = Literal["DCR", "CRD"]
"""Whether a channel's position in its block comes first or last among the channels."""


def _require_blocks(x: Tensor, blocksize: int, multiples: Sequence[int]) -> None:
    if x.ndim != 4 or blocksize < 1 or any(n % m for n, m in zip(x.shape, multiples, strict=True)):
        raise ShapeError(f"the shape {x.shape} is not that of images in blocks of {blocksize}")


@operator("DepthToSpace", moves=True)
def depth_to_space(x: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    _require_blocks(x, blocksize, (1, blocksize**2, 1, 1))
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        x = uop.moveaxis(x.reshape(batch, blocksize, blocksize, channels, height, width), 3, 1)
    blocks = x.reshape(batch, channels, blocksize, blocksize, height, width)
    spread = uop.permute_dims(blocks, (0, 1, 4, 2, 5, 3))
    return spread.reshape(batch, channels, height * blocksize, width * blocksize)


@operator("SpaceToDepth", moves=True)
def space_to_depth(x: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    _require_blocks(x, blocksize, (1, 1, blocksize, blocksize))
    batch, channels = x.shape[:2]
    height, width = (size // blocksize for size in x.shape[2:])
    spread = x.reshape(batch, channels, height, blocksize, width, blocksize)
    blocks = uop.permute_dims(spread, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape(batch, channels * blocksize**2, height, width)
