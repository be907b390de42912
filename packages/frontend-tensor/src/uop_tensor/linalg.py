"""The Array API's `linalg`: products and norms. What needs a factorisation raises an error."""

from __future__ import annotations

import math
from typing import Literal

from uop.dtypes import widened
from uop.errors import ShapeError, UnsupportedError
from uop_tensor.creation import eye
from uop_tensor.elementwise import sqrt, where
from uop_tensor.graphs.arithmetic import level_in
from uop_tensor.graphs.promotion import floating
from uop_tensor.manipulation import broadcast_to, matrix_transpose, moveaxis, on_one_device, stack
from uop_tensor.products import matmul, tensordot, vecdot
from uop_tensor.shapes import Axes, integer, parse_axes, parse_axis
from uop_tensor.tensor import Tensor, TensorLike, as_tensor, compute
from uop_tensor.unsupported import refusing

__all__ = [
    "cross",
    "diagonal",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "norm",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

_NO_FACTORISATIONS = "uop has no matrix factorisations"
__getattr__ = refusing(
    "linalg",
    "cholesky det eig eigh eigvals eigvalsh inv matrix_rank pinv qr slogdet solve svd svdvals",
    _NO_FACTORISATIONS,
)


def _matrices(x: TensorLike, name: str) -> Tensor:
    x = as_tensor(x)
    if x.ndim < 2:
        raise ShapeError(f"{name} needs at least two axes, not the shape {x.shape}")
    return x


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """Cross products of the vectors of 3 elements along an axis."""
    given = on_one_device((x1, x2))
    a, b = (moveaxis(x, parse_axis(axis, x._dims, "cross"), 0) for x in given)
    if (len(a), len(b)) != (3, 3):
        raise ShapeError(
            f"cross needs 3 elements along axis {axis}, not {given[0].shape} and {given[1].shape}"
        )
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """A copy of each matrix's diagonal. A positive offset is above the main one."""
    x, offset = _matrices(x, "diagonal"), integer(offset, "the offset of diagonal")
    *batch, rows, columns = x.shape
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * columns
    return x.reshape((*batch, rows * columns))[..., start :: columns + 1][..., :length].copy()


def trace(x: TensorLike, /, *, offset: int = 0, dtype: object = None) -> Tensor:
    """The sum of each matrix's diagonal."""
    return diagonal(_matrices(x, "trace"), offset=offset).sum(-1, dtype)


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The matrix of all products of two vectors' elements."""
    a, b = on_one_device((x1, x2))
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"outer needs two vectors, not the shapes {a.shape} and {b.shape}")
    return a[:, None] * b


def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """Each square matrix multiplied by itself, `n` from 0 times."""
    x, n = _matrices(x, "matrix_power"), int(integer(n, "the exponent of matrix_power"))
    if x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"matrix_power needs square matrices, not the shape {x.shape}")
    if n < 0:
        raise UnsupportedError(f"matrix_power by {n} needs an inverse, and {_NO_FACTORISATIONS}")
    if n == 0:
        unit = broadcast_to(eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape)
        return compute(level_in, unit, x)
    result = x.copy()
    for bit in f"{n:b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The norm of any order over the given axes. At the zero vector, its gradient is 0."""
    x = as_tensor(x)
    if isinstance(ord, str):
        raise ValueError(f"the order of vector_norm is a number, not {ord!r}. Use matrix_norm.")
    axes, dtype = parse_axes(axis, x._dims, "vector_norm"), floating(x.dtype)
    wide = x.astype(widened(dtype), copy=False)
    if ord == 0:
        ones = compute(level_in, (wide != 0).astype(wide.dtype), wide)
        result = ones.sum(axes, keepdims=keepdims)
    elif ord == 1 or (ord == math.inf and x.size == 0):
        result = abs(wide).sum(axes, keepdims=keepdims)
    elif ord == math.inf:
        result = abs(wide).max(axes, keepdims=keepdims)
    elif ord == -math.inf:
        result = abs(wide).min(axes, keepdims=keepdims)
    else:
        total = (wide * wide if ord == 2 else abs(wide) ** ord).sum(axes, keepdims=keepdims)
        root = sqrt(total) if ord == 2 else total ** (1 / ord)
        result = where(total == 0, 0, root) if ord > 0 else root
    return result.astype(dtype, copy=False)


def matrix_norm(
    x: TensorLike, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro"
) -> Tensor:
    """Frobenius's norm, or the extreme sum of a column (order ±1) or of a row (±inf)."""
    x = _matrices(x, "matrix_norm")
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        raise UnsupportedError(
            f"matrix_norm of order {ord!r} needs singular values, and {_NO_FACTORISATIONS}"
        )
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise ValueError(f'the order of matrix_norm is "fro", ±1 or ±inf, not {ord!r}')
    sums = vector_norm(x, axis=-2 if abs(ord) == 1 else -1, keepdims=True, ord=1)
    return vector_norm(sums, axis=(-2, -1), keepdims=keepdims, ord=math.copysign(math.inf, ord))


def norm(
    x: TensorLike,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: Axes = None,
    keepdims: bool = False,
) -> Tensor:
    """NumPy's `norm`: of vectors along one axis, or of matrices over two."""
    x = as_tensor(x)
    axes = parse_axes(axis, x._dims, "norm")
    if ord is None:
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ShapeError(f"norm of order {ord!r} cannot be taken over the axes {axes} of {x.shape}")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return moveaxis(result, (-2, -1), axes) if keepdims else result
