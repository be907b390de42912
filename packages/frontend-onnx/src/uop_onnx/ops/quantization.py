"""Linear quantisation, and products of quantised tensors, which are summed exactly in int32."""

from __future__ import annotations

from functools import partial

from onnx import TensorProto

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop_onnx import narrow
from uop_onnx.ops.convolution import geometry_of
from uop_onnx.registry import Call, operator
from uop_onnx.values import Narrow, dtype_of, type_of, typed
from uop_onnx.windows import PLACED, Ints, Placement
from uop_tensor.graphs import convolution
from uop_tensor.nn.functional.precision import wide
from uop_tensor.nn.functional.sliding import fixed
from uop_tensor.shapes import parse_axis
from uop_tensor.tensor import compute


def _beside(x: Tensor, parameter: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point for the tensor, an axis or blocks, shaped to broadcast with `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = parse_axis(axis, x._dims, "quantisation")
    size = x.shape[axis]
    blocks = (size + block_size - 1) // block_size if block_size else size
    expected = (*x.shape[:axis], blocks, *x.shape[axis + 1 :]) if block_size else (size,)
    if parameter.shape != expected:
        raise ShapeError(
            f"along axis {axis} of {x.shape}, a scale or a zero point needs the shape {expected}, "
            f"not {parameter.shape}"
        )
    if block_size:
        return uop.repeat(parameter, block_size, axis)[(*[slice(None)] * axis, slice(size))]
    return parameter.reshape(size, *[1] * (x.ndim - 1 - axis))


def _to_integers(steps: Tensor, zero: Tensor | int, code: int) -> Tensor:
    """Rounds to even, and then shifts and saturates."""
    dtype = dtype_of(code)
    values = narrow.INTEGERS.get(code) or range(uop.iinfo(dtype).min, uop.iinfo(dtype).max + 1)
    return uop.clip(uop.round(wide(steps)) + zero, values[0], values[-1]).astype(dtype)


@operator("QuantizeLinear", untrained=["scale"])
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    call: Call,
) -> Tensor | Narrow:
    code = (output_dtype or TensorProto.UINT8) if zero_point is None else call.types[2]
    dtype = dtype_of(precision) if precision else scale.dtype
    dtype = dtype if dtype.is_float else wide(x).dtype
    steps = wide(x.astype(dtype) / _beside(x, scale, axis, block_size).astype(dtype))
    zero = None if zero_point is None else _beside(x, zero_point, axis, block_size)
    if not dtype_of(code).is_float:
        return typed(_to_integers(steps, 0 if zero is None else zero, code), code)
    steps = steps if zero is None else steps + zero
    return typed(narrow.cast(steps, code, bool(saturate), version=call.version), code)


def _centred(x: Tensor, zero: Tensor | None) -> Tensor:
    x = x if x.dtype.is_float else x.astype(uop.int32)
    return x if zero is None else x - zero


@operator("DequantizeLinear", untrained=["scale"])
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    zero = None if zero_point is None else _beside(x, zero_point, axis, block_size)
    y = _centred(x, zero) * wide(_beside(x, scale, axis, block_size))
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype, copy=False)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    elements = x if x.size else uop.zeros(1, x.dtype, device=x.device)
    low, high = uop.minimum(elements.min(), 0), uop.maximum(elements.max(), 0)
    scale = uop.where(high == low, 1, (high - low) / 255)
    zero = _to_integers(-low / scale, 0, TensorProto.UINT8)
    return _to_integers(x / scale, zero, TensorProto.UINT8), scale, zero


def _by_row(parameter: Tensor) -> Tensor:
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter[:, None] if parameter.ndim == 1 else parameter


def _by_column(parameter: Tensor) -> Tensor:
    return parameter.reshape(()) if parameter.size == 1 else parameter


@operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a = _centred(a, None if a_zero is None else _by_row(a_zero))
    return a @ _centred(b, None if b_zero is None else _by_column(b_zero))


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    call: Call,
) -> Tensor | Narrow:
    scale = wide(_by_row(a_scale)) * wide(_by_column(b_scale)) / wide(_by_row(y_scale))
    steps, zero = matmul_integer(a, b, a_zero, b_zero) * scale, _by_row(y_zero)
    if zero.dtype.is_float:
        return typed(narrow.cast(steps + zero, call.types[7]), call.types[7])
    return _to_integers(steps, zero, call.types[7])


@operator("ConvInteger", groups=PLACED)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    placement: Placement,
    group: int = 1,
    kernel_shape: Ints = None,
) -> Tensor:
    geometry = geometry_of(x, w, placement, group, kernel_shape)
    x = _centred(x, None if x_zero is None else _beside(x, x_zero, 1))
    w = _centred(w, None if w_zero is None else _beside(w, w_zero, 0))
    return compute(partial(convolution.output, geometry=geometry), fixed(x, 1), fixed(w, 0))


@operator("QLinearConv", groups=PLACED)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    placement: Placement,
    group: int = 1,
    kernel_shape: Ints = None,
) -> Tensor:
    sums = conv_integer(
        x, w, x_zero, w_zero, placement=placement, group=group, kernel_shape=kernel_shape
    )
    sums = sums if bias is None else sums + _beside(sums, bias, 1)
    scale = x_scale.reshape(()) * _beside(sums, w_scale, 1) / y_scale.reshape(())
    return _to_integers(sums * scale, y_zero.reshape(()), type_of(y_zero))
