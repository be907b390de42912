"""Fourier transforms and mel filters. A complex tensor has a last axis of 2.

A transform is a product with a matrix, or with two smaller ones where its length has factors. It
is computed in float64 where the device has it, so its error does not grow with the length.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import uop
from uop import DType, Tensor
from uop.errors import ShapeError
from uop_onnx.registry import Call, operator
from uop_onnx.scalars import scalar
from uop_onnx.values import dtype_of
from uop_tensor.creation import working_float
from uop_tensor.graphs.windows import Slide, padded, slid
from uop_tensor.nn.functional.sliding import counted, fixed
from uop_tensor.shapes import parse_axis
from uop_tensor.tensor import compute

_DIRECT = 64
"""Up to this length, one product is cheaper than two and the turn between them."""


class _Complex(NamedTuple):
    real: Tensor
    imaginary: Tensor

    def each(self, function: Callable[[Tensor], Tensor]) -> _Complex:
        return _Complex(function(self.real), function(self.imaginary))

    def times(self, other: _Complex, product: Callable[..., Tensor] = uop.multiply) -> _Complex:
        (a, b), (c, d) = self, other
        return _Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _parts(x: Tensor) -> _Complex:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ShapeError(
            f"a signal's last axis is 1 if real or 2 if complex, not that of {x.shape}"
        )
    x = x.astype(working_float(x.dtype, x.device))
    return _Complex(x[..., 0], x[..., 1] if x.shape[-1] == 2 else uop.zeros_like(x[..., 0]))


def _roots(rows: int, columns: int, length: int, sign: int, like: Tensor) -> _Complex:
    """The root of unity of this length, to the power of the row times the column."""
    count = partial(uop.arange, device=like.device)
    angles = count(length).astype(like.dtype) * (sign * math.tau / length)
    powers = count(rows)[:, None] * count(columns) % length
    return _Complex(uop.cos(angles), uop.sin(angles)).each(lambda t: t.contiguous()[powers])


def _transformed(x: _Complex, sign: int) -> _Complex:
    """Along the last axis."""
    *batch, length = x.real.shape
    length = int(length)
    rows = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= _DIRECT or rows == 1:
        return x.times(_roots(length, length, length, sign, x.real), uop.matmul)
    columns = length // rows
    x = _transformed(x.each(lambda t: t.reshape(*batch, rows, columns).mT), sign)
    x = x.times(_roots(columns, rows, length, sign, x.real)).each(uop.matrix_transpose)
    return _transformed(x, sign).each(lambda t: t.mT.reshape(*batch, length))


def _fitted(x: Tensor, length: int) -> Tensor:
    x = x[..., :length]
    return uop.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, length - x.shape[-1])])


def _joined(x: _Complex, is_onesided: bool, dtype: DType) -> Tensor:
    kept = x.real.shape[-1] // 2 + 1 if is_onesided else None
    return uop.stack(x.each(lambda t: t[..., :kept]), -1).astype(dtype)


@operator("DFT", since=17, known=["dft_length"])
def dft(
    x: Tensor, dft_length: Any = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    position = parse_axis(axis, x._dims, "DFT")
    if position == x.ndim - 1:
        raise ShapeError(f"the last axis of {x.shape} holds the parts of a number, not a signal")
    signal = _parts(uop.moveaxis(x, position, -2))
    size, is_real = x.shape[position], inverse and onesided
    default = 2 * (size - 1) if is_real else size
    length = int(default if dft_length is None else scalar(dft_length))
    if length < 1:
        raise ShapeError(f"a transform needs a length of at least 1, not {length}")
    signal = signal.each(partial(_fitted, length=length))
    if is_real:
        # Each bin stands for its mirror image too, whose imaginary part cancels its own.
        twice = 2 * uop.arange(length, device=x.device)
        shares = uop.where((twice == 0) | (twice == length), 1, uop.where(twice < length, 2, 0))
        signal = signal.each(lambda t: t * shares)
    y = _transformed(signal, 1 if inverse else -1)
    y = y.each(lambda t: t / length) if inverse else y
    result = y.real[..., None].astype(x.dtype) if is_real else _joined(y, bool(onesided), x.dtype)
    return uop.moveaxis(result, -2, position)


@operator("DFT", since=20, known=["dft_length", "axis"])
def dft_along_input(
    x: Tensor, dft_length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    axis = -2 if axis is None else scalar(axis)
    return dft(x, dft_length, axis=axis, inverse=inverse, onesided=onesided)


@operator("STFT", known=["frame_step", "frame_length"])
def stft(
    x: Tensor,
    frame_step: Any,
    window: Tensor | None = None,
    frame_length: Any = None,
    *,
    onesided: int = 1,
) -> Tensor:
    x = x[..., None] if x.ndim == 2 else x
    if x.ndim != 3:
        raise ShapeError(f"the signal needs the shape (batch, length, 1 or 2), not {x.shape}")
    default = x.shape[1] if window is None else window.size
    length = int(default if frame_length is None else scalar(frame_length))
    step = scalar(frame_step)
    if min(length, step) < 1 or (window is not None and window.shape != (length,)):
        shape = None if window is None else window.shape
        raise ShapeError(f"frames of {length} in steps of {step} cannot take the window {shape}")
    slides = [counted(Slide(int(x.shape[1]), length, int(step), 1), 0, "STFT")]
    frames = _parts(compute(lambda node: slid(padded(node, 1, slides), 1, slides), fixed(x, 1)))
    if window is not None:
        frames = frames.each(lambda t: t * window)
    return _joined(_transformed(frames, -1), bool(onesided), x.dtype)


@operator("MelWeightMatrix", known=["bins", "dft_length", "sample_rate", "lowest", "highest"])
def mel_weight_matrix(
    bins: Any,
    dft_length: Any,
    sample_rate: Any,
    lowest: Any,
    highest: Any,
    *,
    output_datatype: int = 1,
    call: Call,
) -> Tensor:
    """Triangles between corners that are evenly spaced in mels, and rounded down to a frequency."""
    bins, dft_length, sample_rate = map(scalar, (bins, dft_length, sample_rate))
    low, high = (math.log1p(scalar(hertz) / 700) for hertz in (lowest, highest))
    hertz = [700 * math.expm1(low + (high - low) * n / (bins + 2)) for n in range(bins + 2)]
    corners = uop.asarray([(dft_length + 1) * f // sample_rate for f in hertz], device=call.device)
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    dtype = dtype_of(output_datatype)
    at = uop.arange(dft_length // 2 + 1, device=call.device)[:, None]
    at = at.astype(uop.result_type(dtype, uop.float32))
    rising = (at - left) / uop.maximum(centre - left, 1)
    falling = (right - at) / uop.maximum(right - centre, 1)
    return uop.where(at == centre, 1, uop.maximum(uop.minimum(rising, falling), 0)).astype(dtype)
