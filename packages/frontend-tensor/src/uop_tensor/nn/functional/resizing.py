"""Interpolation, one axis at a time: each result is a weighted sum of a few neighbours.

Coordinates are rounded as PyTorch rounds them, so that the same neighbours are chosen.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from uop import dtypes
from uop.errors import DTypeError, ShapeError
from uop_tensor.creation import arange
from uop_tensor.elementwise import clip, floor, maximum, where
from uop_tensor.manipulation import take
from uop_tensor.nn.functional.arguments import require_choice
from uop_tensor.nn.functional.pooling import adaptive_avg_pool1d, adaptive_avg_pool2d
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.repetition import repeat
from uop_tensor.shapes import integers
from uop_tensor.tensor import Tensor, as_tensor

_RANKS = {
    "nearest": (1, 2, 3),
    "nearest-exact": (1, 2, 3),
    "area": (1, 2),
    "linear": (1,),
    "bilinear": (2,),
    "trilinear": (3,),
    "bicubic": (2,),
}


class _Axis(NamedTuple):
    position: int
    old: int
    new: int
    step: float
    """The distance between two results, in elements of the input."""


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the axes after `(N, C)`, to a `size` or by a `scale_factor`."""
    input = as_tensor(input)
    require_choice(mode, _RANKS, "the mode of interpolate")
    if input.ndim - 2 not in _RANKS[mode]:
        wanted = " or ".join(str(rank + 2) for rank in _RANKS[mode])
        raise ShapeError(f"{mode} interpolation needs {wanted} axes, not the shape {input.shape}")
    is_nearest = mode.startswith("nearest")
    if align_corners is not None and (is_nearest or mode == "area"):
        raise ValueError(f"align_corners is for the linear and cubic modes, not for {mode!r}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"antialias is for the bilinear and bicubic modes, not for {mode!r}")
    if not is_nearest and not input.dtype.is_float:
        raise DTypeError(f"{mode} interpolation needs floats, not {input.dtype}. Use astype.")
    axes = _axes(input, size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        pool: Any = adaptive_avg_pool1d if len(axes) == 1 else adaptive_avg_pool2d
        return as_tensor(pool(input, [axis.new for axis in axes]))
    x = input if is_nearest else wide(input)
    for axis in reversed(axes):
        if is_nearest:
            x = _nearest(x, axis, is_centred=mode == "nearest-exact")
        elif axis.old != axis.new or (mode == "bicubic" and not antialias and axis.step != 1):
            resample = _filtered if antialias else _sampled
            x = resample(x, axis, mode == "bicubic", bool(align_corners))
    return x.copy() if is_nearest else rounded(x, input).copy()


def _axes(x: Tensor, size: Any, factor: Any, recomputes: bool) -> list[_Axis]:
    if (size is None) == (factor is None):
        raise ValueError(f"interpolate needs one of size and scale_factor, not {size}, {factor}")
    old, given = x.shape[2:], factor if size is None else size
    each = list(given) if isinstance(given, Sequence) else [given] * len(old)
    if len(each) != len(old):
        raise ShapeError(f"interpolate cannot resize the {len(old)} axes {old} by {given}")
    if size is None:
        new = tuple(math.floor(n * by) for n, by in zip(old, each, strict=True))
    else:
        new = integers(each, "a size given to interpolate")
    if min(*old, *new) < 1:
        raise ShapeError(f"interpolate cannot resize {old} to {new}: every size must be positive")
    keeps_factor = size is None and not recomputes
    return [
        _Axis(n + 2, old[n], new[n], 1 / each[n] if keeps_factor else old[n] / new[n])
        for n in range(len(old))
    ]


def _nearest(x: Tensor, axis: _Axis, is_centred: bool) -> Tensor:
    times = axis.new // axis.old
    if axis.new == axis.old * times and axis.step == 1 / times:
        return repeat(x, times, axis.position)  # Its gradient is a sum, and no scatter.
    places = arange(axis.new, device=x.device).astype(dtypes.float32) + 0.5 * is_centred
    return _taken(x, axis, places * axis.step)


def _taken(x: Tensor, axis: _Axis, places: Tensor) -> Tensor:
    return take(x, clip(places.astype(dtypes.int64), 0, axis.old - 1), axis.position)


def _mixed(x: Tensor, axis: _Axis, places: Tensor, weights: Tensor) -> Tensor:
    """`places` and `weights` have a row for each result, and a column for each neighbour."""
    weights = weights.reshape(*weights.shape, *(1,) * (x.ndim - 1 - axis.position))
    return (_taken(x, axis, places) * weights).sum(axis.position + 1)


def tent(distance: Tensor) -> Tensor:
    return maximum(1 - abs(distance), 0)


def cubic(slope: float) -> Callable[[Tensor], Tensor]:
    """Keys' kernel, with this slope at a distance of 1."""

    def weight(distance: Tensor) -> Tensor:
        d = abs(distance)
        near = ((slope + 2) * d - (slope + 3)) * d * d + 1
        return where(d < 1, near, where(d < 2, (((d - 5) * d + 8) * d - 4) * slope, 0))

    return weight


def _counting(x: Tensor, length: int) -> Tensor:
    return arange(length, device=x.device).astype(x.dtype)


def _step(axis: _Axis, aligns: bool) -> float:
    if not aligns:
        return axis.step
    return (axis.old - 1) / (axis.new - 1) if axis.new > 1 else 0


def _sampled(x: Tensor, axis: _Axis, is_cubic: bool, aligns: bool) -> Tensor:
    """From two or four neighbours. Beyond an end, the last element is repeated."""
    results, step = _counting(x, axis.new)[:, None], _step(axis, aligns)
    centres = results * step if aligns else (results + 0.5) * step - 0.5
    places = floor(centres) + (_counting(x, 4) - 1 if is_cubic else _counting(x, 2))
    return _mixed(x, axis, places, (cubic(-0.75) if is_cubic else tent)(places - centres))


def _filtered(x: Tensor, axis: _Axis, is_cubic: bool, aligns: bool) -> Tensor:
    """With a kernel that widens as the picture shrinks, and is cut off at the ends."""
    step = _step(axis, aligns)
    width = max(step, 1)
    reach = width * (2 if is_cubic else 1)
    centres = (_counting(x, axis.new)[:, None] + 0.5) * step
    places = maximum(floor(centres - reach + 0.5), 0) + _counting(x, 2 * math.ceil(reach) + 1)
    weights = (cubic(-0.5) if is_cubic else tent)((places + 0.5 - centres) / width)
    weights = where(places < axis.old, weights, 0)
    return _mixed(x, axis, places, weights / weights.sum(1, keepdims=True))
