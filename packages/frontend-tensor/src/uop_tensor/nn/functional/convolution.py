"""Convolutions and their transposes, with PyTorch's arguments and layouts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from uop.dtypes import widened
from uop.errors import ShapeError
from uop.ir import UOp
from uop_tensor.elementwise import result_type
from uop_tensor.gradients.custom import custom_vjp
from uop_tensor.graphs import convolution
from uop_tensor.graphs.convolution import Geometry
from uop_tensor.graphs.windows import Slide
from uop_tensor.nn.functional.precision import rounded
from uop_tensor.nn.functional.sliding import Sizes, batched, counted, fixed, per_axis
from uop_tensor.tensor import Tensor, as_tensor, compute

_Build = Callable[[UOp, UOp, Geometry], UOp]
_BUILDS: tuple[_Build, ...] = (convolution.input_from, convolution.weight_from, convolution.output)
_INPUT, _WEIGHT, _OUTPUT = range(3)


@partial(custom_vjp, nondiff_argnums=(0, 1))
def _third(wanted: int, geometry: Geometry, a: Tensor, b: Tensor) -> Tensor:
    """One of the input, the weight and the output, from the two others in that order."""
    return compute(lambda x, y: _BUILDS[wanted](x, y, geometry), a, b)


def _third_forward(
    wanted: int, geometry: Geometry, a: Tensor, b: Tensor
) -> tuple[Tensor, list[Tensor]]:
    return _third(wanted, geometry, a, b), [a, b]


def _third_backward(
    wanted: int, geometry: Geometry, given: list[Tensor], cotangent: Tensor
) -> list[Tensor]:
    """Derived from the graph, the input's gradient would store every window before adding them."""
    three = [*given[:wanted], cotangent, *given[wanted:]]
    roles = [role for role in range(3) if role != wanted]
    return [_third(role, geometry, *three[:role], *three[role + 1 :]) for role in roles]


_third.defvjp(_third_forward, _third_backward)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate `(batch, in, length)` with a weight of `(out, in / groups, taps)`."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate `(batch, in, height, width)` with a weight `(out, in / groups, rows, columns)`."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv1d`, for a weight of `(in, out / groups, taps)`."""
    return _transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`, for a weight of `(in, out / groups, rows, columns)`."""
    return _transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def _convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    name, input = f"conv{rank}d", as_tensor(input)
    x, weight = batched(input, rank, name), _checked(weight, input, rank, groups, name)
    _expect_channels(x, weight.shape[1] * groups, weight, groups, name)
    slides = []
    for axis, slide in enumerate(_slides(x, weight, stride, dilation, name)):
        if isinstance(padding, str):
            before, after = _named_padding(padding, slide, name)
        else:
            before = after = per_axis(padding, rank, f"{name}'s padding", 0)[axis]
        slides.append(counted(slide._replace(before=before), after, name))
    y = convolved(x, weight, bias, Geometry(tuple(slides), int(groups)), name)
    return y if input.ndim == x.ndim else y[0]


def _transposed(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    name, input = f"conv_transpose{rank}d", as_tensor(input)
    y, weight = batched(input, rank, name), _checked(weight, input, rank, groups, name)
    _expect_channels(y, weight.shape[0], weight, groups, name)
    slides = []
    for given, before, extra in zip(
        _slides(y, weight, stride, dilation, name),
        per_axis(padding, rank, f"{name}'s padding", 0),
        per_axis(output_padding, rank, f"{name}'s output_padding", 0),
        strict=True,
    ):
        if extra >= max(given.stride, given.dilation):
            raise ValueError(f"{name}'s output_padding must be below its stride or its dilation")
        slide = given._replace(before=before, windows=given.size)
        slides.append(slide._replace(size=slide.reach - 2 * before + extra))
        if min(slides[-1].size, given.size) < 1:
            raise ShapeError(f"{name} leaves nothing of {y.shape} with a padding of {padding}")
    x = convolved(y, weight, bias, Geometry(tuple(slides), int(groups)), name, transposed=True)
    return x if input.ndim == y.ndim else x[0]


def _checked(weight: Tensor, input: Tensor, rank: int, groups: int, name: str) -> Tensor:
    weight = as_tensor(weight, input.device)
    if weight.ndim != rank + 2 or weight.size == 0:
        raise ShapeError(f"{name} needs a full weight of {rank + 2} axes, not {weight.shape}")
    if groups < 1 or weight.shape[0] % groups:
        raise ShapeError(f"{name} cannot cut a weight of shape {weight.shape} into {groups} groups")
    return weight


def _expect_channels(x: Tensor, channels: int, weight: Tensor, groups: int, name: str) -> None:
    if x.shape[1] != channels:
        raise ShapeError(
            f"{name} with a weight of shape {weight.shape} and groups={groups} needs {channels} "
            f"channels, but the input of shape {x.shape} has {x.shape[1]}"
        )


def _slides(x: Tensor, weight: Tensor, stride: Sizes, dilation: Sizes, name: str) -> list[Slide]:
    rank = x.ndim - 2
    strides = per_axis(stride, rank, f"{name}'s stride", 1)
    dilations = per_axis(dilation, rank, f"{name}'s dilation", 1)
    parts = zip(x.shape[2:], weight.shape[2:], strides, dilations, strict=True)
    return [Slide(int(size), int(taps), step, gap) for size, taps, step, gap in parts]


def _named_padding(padding: str, slide: Slide, name: str) -> tuple[int, int]:
    if padding == "valid":
        return 0, 0
    if padding != "same" or slide.stride != 1:
        raise ValueError(
            f'{name}\'s padding is numbers, "valid", or "same" with a stride of 1, not {padding!r} '
            f"with a stride of {slide.stride}"
        )
    return (slide.span - 1) // 2, slide.span // 2


def convolved(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    name: str,
    *,
    transposed: bool = False,
) -> Tensor:
    """For any number of axes and any padding. The caller has checked that the shapes fit."""
    dtype = widened(result_type(x, weight))
    data = fixed(x.astype(dtype, copy=False), 1)
    filters = fixed(weight.astype(dtype, copy=False), 0)
    given = (filters, data) if transposed else (data, filters)
    y: Tensor = _third(_INPUT if transposed else _OUTPUT, geometry, *given)
    if bias is None:
        return rounded(y, x, weight)
    bias = as_tensor(bias, x.device)
    if bias.shape != y.shape[1:2]:
        raise ShapeError(f"{name} needs a bias of shape {y.shape[1:2]}, not {bias.shape}")
    return rounded(y + bias.reshape(-1, *[1] * len(geometry.slides)), x, weight, bias)
