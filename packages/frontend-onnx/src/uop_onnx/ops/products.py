"""Matrix products."""

from __future__ import annotations

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop_onnx.registry import operator
from uop_tensor.nn.functional.precision import wide


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    if a.ndim == 0 or b.ndim != 2:
        raise ShapeError(f"it multiplies vectors by a matrix, not {a.shape} by {b.shape}")
    dtype = a.dtype
    if dtype.is_half:
        a, b = wide(a), wide(b)
    result = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    if dtype.is_integer and (alpha != 1 or beta not in (0, 1)):  # float32 would drop digits.
        result, c = result.astype(uop.float64), None if c is None else c.astype(uop.float64)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        result = result + uop.broadcast_to(c if beta == 1 else wide(c) * beta, result.shape)
    return result.astype(dtype, copy=False)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    result = uop.einsum(equation.replace(" ", ""), *operands)
    return result.astype(operands[0].dtype, copy=False)
