"""The determinant, by elimination with partial pivoting, unrolled over the columns."""

from __future__ import annotations

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop_onnx.registry import operator
from uop_tensor.nn.functional.precision import rounded, wide


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"a determinant needs square matrices, not the shape {x.shape}")
    rest = wide(x)
    product = uop.ones(x.shape[:-2], rest.dtype, device=x.device)
    for size in range(x.shape[-1], 0, -1):
        best = abs(rest[..., :1]).argmax(-2, keepdims=True)
        top = uop.take_along_axis(rest, best, -2)
        rows = uop.arange(1, size, device=x.device)[:, None]
        others = uop.where(rows == best, rest[..., :1, :], rest[..., 1:, :])
        pivot = top[..., :1]
        product = product * uop.where(best == 0, pivot, -pivot)[..., 0, 0]
        factors = others[..., :1] / uop.where(pivot == 0, 1, pivot)
        rest = (others[..., 1:] - factors * top[..., 1:]).contiguous()
    return rounded(product, x)
