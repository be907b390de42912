"""Resize, an axis at a time: each result is a weighted sum of a few neighbours.

Coordinates are exact fractions, so a tie between two neighbours is a tie on every device. A
float32 scale stands for the simple fraction that rounds to it: 0.7 of 10 pixels is 7.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop_onnx.registry import operator
from uop_tensor.nn.functional.precision import wide
from uop_tensor.nn.functional.resizing import cubic, tent
from uop_tensor.shapes import parse_axis

Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy = Literal["stretch", "not_larger", "not_smaller"]

_HALF = Fraction(1, 2)
_FINEST = 2**36
"""The largest denominator of a coordinate, which leaves an int64 room for the whole part."""


class _Axis(NamedTuple):
    position: int
    old: int
    new: int
    scale: Fraction


class _Line(NamedTuple):
    """Result `i` lies at `(first + i * step) / unit` in the input."""

    first: int
    step: int
    unit: int


def _fraction(number: float) -> Fraction:
    exact = Fraction(float(number))
    simple = exact.limit_denominator(4096)
    return simple if np.float32(float(simple)) == np.float32(number) else exact


def _scaled_axes(x: Tensor, axes: Sequence[int], scales: Sequence[float]) -> list[_Axis]:
    if not all(0 < scale < math.inf for scale in scales):
        raise ShapeError(f"scales must be positive, not {scales}")
    found = []
    for axis, scale in zip(axes, map(_fraction, scales), strict=True):
        new = x.shape[axis] * scale.numerator // scale.denominator
        found.append(_Axis(axis, x.shape[axis], new, scale))
    return found


def _sized_axes(
    x: Tensor, axes: Sequence[int], sizes: Sequence[int], policy: Policy
) -> list[_Axis]:
    olds = [x.shape[axis] for axis in axes]
    if any(new < 0 or old == 0 != new for old, new in zip(olds, sizes, strict=True)):
        raise ShapeError(f"the sizes {olds} cannot be resized to {sizes}")
    # Equal sizes are told apart first, so that a symbolic one stays so.
    scales = [
        Fraction(1) if new == old else Fraction(int(new), int(old))
        for old, new in zip(olds, sizes, strict=True)
    ]
    if policy != "stretch":
        scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
        sizes = [math.floor(int(old) * scales[0] + _HALF) for old in olds]
    return [_Axis(*parts) for parts in zip(axes, olds, sizes, scales, strict=True)]


def _line(axis: _Axis, transformation: Transformation, crop: Sequence[float]) -> _Line:
    step = 1 / axis.scale
    first = step / 2 - _HALF
    if transformation == "asymmetric" or (transformation == "pytorch_half_pixel" and axis.new == 1):
        first = Fraction(0)
    elif transformation == "tf_half_pixel_for_nn":
        first = step / 2
    elif transformation == "half_pixel_symmetric":
        first += (int(axis.old) - int(axis.new) * step) / 2
    elif transformation in ("align_corners", "tf_crop_and_resize"):
        first, last = (_fraction(end) * (int(axis.old) - 1) for end in crop)
        step = (last - first) / max(int(axis.new) - 1, 1)
        if axis.new == 1 and transformation == "tf_crop_and_resize":
            first = (first + last) / 2
    unit = min(math.lcm(first.denominator, step.denominator, 2), _FINEST)
    return _Line(round(first * unit), round(step * unit), unit)


def _numerators(x: Tensor, axis: _Axis, line: _Line) -> Tensor:
    return uop.arange(axis.new, device=x.device) * line.step + line.first


def _along(values: Tensor, x: Tensor, axis: _Axis) -> Tensor:
    return values.reshape(*values.shape, *(1,) * (x.ndim - 1 - axis.position))


def _taken(x: Tensor, axis: _Axis, places: Tensor) -> Tensor:
    return uop.take(x, uop.clip(places, 0, axis.old - 1), axis.position)


def _nearest(x: Tensor, axis: _Axis, line: _Line, rounding: Rounding) -> Tensor:
    half = line.unit // 2
    bias = {"floor": 0, "ceil": line.unit - 1, "round_prefer_ceil": half}.get(rounding, half - 1)
    times = axis.scale.numerator
    if (
        axis.scale == times
        and line.step * times == line.unit
        and 0 <= line.first + bias < line.step
    ):
        return uop.repeat(x, times, axis.position)  # A view, whose gradient is a sum.
    return _taken(x, axis, (_numerators(x, axis, line) + bias) // line.unit)


class _Filter(NamedTuple):
    weight: Callable[[Tensor], Tensor]
    radius: int
    antialias: bool
    excludes_outside: bool


def _filtered(x: Tensor, axis: _Axis, line: _Line, kernel: _Filter) -> Tensor:
    squeeze = axis.scale if kernel.antialias and axis.scale < 1 else Fraction(1)
    reach = math.ceil(kernel.radius / squeeze)
    steps = uop.arange(1 - reach, 1 + reach, device=x.device)
    numerators = _numerators(x, axis, line)[:, None]
    places = numerators // line.unit + steps
    distances = (steps * line.unit - numerators % line.unit).astype(x.dtype) / line.unit
    weights = kernel.weight(distances * float(squeeze))
    if kernel.excludes_outside:
        weights = uop.where((places >= 0) & (places < axis.old), weights, 0)
    if kernel.excludes_outside or squeeze != 1:
        total = weights.sum(1, keepdims=True)
        weights = weights / uop.where(total == 0, 1, total)
    return (_taken(x, axis, places) * _along(weights, x, axis)).sum(axis.position + 1)


@operator("Resize", since=11, known=["roi", "scales", "sizes"])
def resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    positions = [parse_axis(axis, x._dims, "Resize") for axis in axes or range(x.ndim)]
    count, crops = len(positions), coordinate_transformation_mode == "tf_crop_and_resize"
    if bool(scales) == bool(sizes) or len(scales or sizes or ()) != count:
        raise ShapeError(f"{count} axes need as many scales or sizes, not {scales} and {sizes}")
    roi = roi if crops and roi else [0.0] * count + [1.0] * count
    if len(roi) != 2 * count:
        raise ShapeError(f"{count} axes need a roi of {2 * count} numbers, not {roi}")
    if sizes:
        resized = _sized_axes(x, positions, sizes, keep_aspect_ratio_policy)
    else:
        resized = _scaled_axes(x, positions, scales or ())
    if any(axis.new == 0 for axis in resized):
        news = {axis.position: axis.new for axis in resized}
        shape = [news.get(position, old) for position, old in enumerate(x.shape)]
        return uop.zeros(shape, x.dtype, device=x.device)

    weight, radius = (cubic(cubic_coeff_a), 2) if mode == "cubic" else (tent, 1)
    kernel = _Filter(weight, radius, bool(antialias), bool(exclude_outside))
    y = x if mode == "nearest" else wide(x)
    tests = []
    for number, axis in reversed(list(enumerate(resized))):
        crop = roi[number::count]
        if axis.scale == 1 and crop == [0, 1]:
            continue
        line = _line(axis, coordinate_transformation_mode, crop)
        if mode == "nearest":
            y = _nearest(y, axis, line, nearest_mode)
        else:
            y = _filtered(y, axis, line, kernel)
        if crops:
            at = _along(_numerators(x, axis, line), x, axis)
            tests.append((at >= 0) & (at <= (axis.old - 1) * line.unit))
    for is_inside in tests:
        y = uop.where(
            is_inside, y, uop.asarray(extrapolation_value, device=x.device).astype(y.dtype)
        )
    return (y if y.dtype.is_float == x.dtype.is_float else uop.round(y)).astype(x.dtype, copy=False)


@operator("Resize", since=10, known=["scales"])
@operator("Upsample", since=7, known=["scales"])
def rescale(
    x: Tensor, scales: list[float], *, mode: Literal["nearest", "linear"] = "nearest"
) -> Tensor:
    """The nearest element is the next one along an axis that shrinks, and else the one before."""
    scaled = partial(resize, coordinate_transformation_mode="asymmetric", mode=mode)
    if mode == "nearest" and min(scales, default=1) < 1:
        x = scaled(x, None, [min(scale, 1) for scale in scales], nearest_mode="ceil")
        scales = [max(scale, 1) for scale in scales]
    return scaled(x, None, scales, nearest_mode="floor")
