"""Convolutions of any rank, their transposes, and the gradients of both."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from uop.ir import UOp, tensors
from uop_tensor.graphs import convolution
from uop_tensor.graphs.convolution import Geometry
from uop_tensor.graphs.windows import Slide
from uop_torch.rules.operands import sizes, spread, total, wanted, wide
from uop_torch.rules.table import Call, rule


class _Settings(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


def per_axis(given: int | Sequence[int], rank: int) -> list[int]:
    """One number stands for itself on every axis."""
    numbers = [given] if isinstance(given, int) else list(given)
    return numbers * (rank // len(numbers))


def _geometry(x: UOp, weight: UOp, settings: _Settings) -> Geometry:
    """That of the plain convolution, whose output is `x` if the op is its transpose."""
    stride, padding, dilation, transposed, output_padding, groups = settings
    rank, slides = len(x.shape) - 2, []
    lists = [per_axis(given, rank) for given in (stride, dilation, padding, output_padding)]
    for size, taps, step, gap, before, extra in zip(
        sizes(x)[2:], sizes(weight)[2:], *lists, strict=True
    ):
        slide = Slide(size, taps, step, gap, before, windows=size)
        if transposed:
            slides.append(slide._replace(size=slide.reach - 2 * before + extra))
        else:
            slides.append(slide._replace(windows=(size + 2 * before - slide.span) // step + 1))
    return Geometry(tuple(slides), groups)


def all_but_channels(x: UOp) -> list[int]:
    return [0, *range(2, len(x.shape))]


@rule("convolution")
def convolve(call: Call, x: UOp, weight: UOp, bias: UOp | None, *rest: Any) -> UOp:
    x, weight, settings = wide(x), wide(weight), _Settings(*rest)
    geometry = _geometry(x, weight, settings)
    if settings.transposed:
        y = convolution.input_from(weight, x, geometry)
    else:
        y = convolution.output(x, weight, geometry)
    return y if bias is None else y + spread(bias.cast(y.dtype), all_but_channels(y), y)


@rule("convolution_backward")
def convolve_backward(
    call: Call, grad: UOp, x: UOp, weight: UOp, bias_sizes: object, *rest: Any
) -> list[UOp | None]:
    grad, x, weight, settings = wide(grad), wide(x), wide(weight), _Settings(*rest[:-1])
    geometry = _geometry(x, weight, settings)
    if 0 in x.shape:
        of_x, of_weight = tensors.zeros_like(x), tensors.zeros_like(weight)
    elif settings.transposed:
        of_x = convolution.output(grad, weight, geometry)
        of_weight = convolution.weight_from(grad, x, geometry)
    else:
        of_x = convolution.input_from(weight, grad, geometry)
        of_weight = convolution.weight_from(x, grad, geometry)
    return wanted([of_x, of_weight, total(grad, all_but_channels(grad))], rest[-1])
