"""Layers that are a matrix: its product, and its rows."""

from __future__ import annotations

from uop import dtypes
from uop.errors import DTypeError, ShapeError
from uop_tensor.elementwise import result_type, where
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.tensor import Tensor, as_tensor


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape `(out_features, in_features)`."""
    x = as_tensor(input)
    weight = as_tensor(weight, x.device)
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise ShapeError(
            f"linear cannot apply a weight of shape {weight.shape} to an input of shape {x.shape}. "
            "The weight is (out_features, in_features), and in_features is the input's last size."
        )
    if bias is None:
        return x @ weight.T
    if result_type(x, weight).is_half:
        return rounded(wide(x) @ wide(weight).T + bias, x, weight, bias)
    return x @ weight.T + bias


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient."""
    weight = as_tensor(weight)
    indices = as_tensor(input, weight.device)
    if weight.ndim != 2:
        raise ShapeError(f"embedding needs a weight of shape (rows, features), not {weight.shape}")
    if not indices.dtype.is_integer:
        raise DTypeError(f"embedding needs integer indices, not {indices.dtype}")
    if indices.dtype.is_signed:  # A negative index is an error here, and does not wrap.
        indices = where(indices < 0, dtypes.int64.max, indices.astype(dtypes.int64))
    rows = weight[indices]
    if padding_idx is None:
        return rows
    is_padding = indices[..., None] == padding_row(padding_idx, weight.shape[0])
    return where(is_padding, rows.detach(), rows)


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise IndexError(f"padding_idx {padding_idx} is out of range for {rows} embeddings")
    return padding_idx % rows
