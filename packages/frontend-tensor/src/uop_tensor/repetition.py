"""Functions that copy elements into a new arrangement: repeats, rolls and grids."""

from __future__ import annotations

from typing import Literal

import numpy as np

from uop import dtypes
from uop.errors import DTypeError, ShapeError
from uop_tensor import host, shapes
from uop_tensor.creation import arange
from uop_tensor.manipulation import broadcast_to, concat, expand_dims, on_one_device
from uop_tensor.reading import realize
from uop_tensor.shapes import Axes, ShapeLike, parse_axis
from uop_tensor.sorting import searchsorted
from uop_tensor.tensor import Tensor, TensorLike, as_tensor


def repeat(x: TensorLike, repeats: TensorLike, /, axis: int | None = None) -> Tensor:
    """Each element along an axis, `repeats` times: one count for all, or one for each."""
    x = as_tensor(x).flatten() if axis is None else as_tensor(x)
    line = parse_axis(axis or 0, x._dims, "repeat")
    if not isinstance(repeats, int):
        return _repeat_each(x, repeats, line)
    _require_counts(shapes.integer(repeats, "the count of repeat"), "repeat")
    before, size, after = x.shape[:line], x.shape[line], x.shape[line + 1 :]
    spread = broadcast_to(expand_dims(x, line + 1), (*before, size, repeats, *after))
    return spread.reshape((*before, size * repeats, *after), copy=True)


def _require_counts(least: int, name: str) -> None:
    if least < 0:
        raise ValueError(f"{name} needs counts from 0, not {least}")


def _repeat_each(x: Tensor, repeats: TensorLike, axis: int) -> Tensor:
    counts, size = as_tensor(repeats, x.device), x.shape[axis]
    if counts.size and not counts.dtype.is_integer:
        raise DTypeError(f"repeat needs integer counts, not {counts.dtype}")
    if counts.shape not in ((), (1,), (size,)):
        raise ShapeError(
            f"repeat needs one count, or {size} for axis {axis} of {x.shape}, "
            f"not the shape {counts.shape}"
        )
    counts = broadcast_to(counts.astype(dtypes.int64), size)
    if size == 0:
        return x.copy()
    if isinstance(repeats, Tensor) or host.holds_graphs(repeats):
        counts._decide_shape("repeat by a tensor")
        total, least = counts.sum(), counts.min()
        realize(total, least)
    else:  # The host knows these, also under jit.
        known = np.broadcast_to(np.asarray(repeats), size)
        total, least = known.sum(), known.min()
    _require_counts(int(least), "repeat")
    places = arange(int(total), device=x.device)
    return x.take(searchsorted(counts.cumsum(), places, "right"), axis)


def tile(x: TensorLike, repetitions: ShapeLike, /) -> Tensor:
    """The whole of `x`, repeated along each of the last axes."""
    x, counts = as_tensor(x), shapes.integers(repetitions, "a count of tile")
    _require_counts(min(counts, default=0), "tile")
    rank = max(x.ndim, len(counts))
    sizes, counts = ((1,) * (rank - len(given)) + given for given in (x.shape, counts))
    pairs = list(zip(counts, sizes, strict=True))
    single = x.reshape([n for size in sizes for n in (1, size)])
    spread = broadcast_to(single, [n for pair in pairs for n in pair])
    return spread.reshape([count * size for count, size in pairs], copy=True)


def roll(x: TensorLike, /, shift: ShapeLike, axis: Axes = None) -> Tensor:
    """Elements moved along axes. Those that leave one end come in at the other."""
    x = as_tensor(x)
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    shifts = shapes.integers(shift, "a shift of roll")
    axes = shapes.integers(axis, "the axis of roll")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll cannot pair the shifts {shifts} with the axes {axes}")
    shifts = shifts * len(axes) if len(shifts) == 1 else shifts
    axes = axes * len(shifts) if len(axes) == 1 else axes
    x = x.copy()
    for by, given in zip(shifts, axes, strict=True):
        line = parse_axis(given, x._dims, "roll")
        if x.shape[line] != 0:
            whole, seam = (slice(None),) * line, -by % x.shape[line]
            x = concat([x[(*whole, slice(seam, None))], x[(*whole, slice(seam))]], line)
    return x


def meshgrid(*arrays: TensorLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Each line laid along an axis of one grid. `"xy"` swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'the indexing of meshgrid is "xy" or "ij", not {indexing!r}')
    lines = [x.flatten() for x in on_one_device(arrays)]
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grid = tuple(lines[axis]._dims[0] for axis in axes)
    return tuple(x._map(shapes.along, axis, grid) for x, axis in zip(lines, axes, strict=True))
