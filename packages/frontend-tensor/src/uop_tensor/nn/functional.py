"""Layers as functions, with PyTorch's names, arguments and layouts, in plain tensor code.

Half precision is computed in float32 and rounded once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from uop import dtypes
from uop.errors import DTypeError, ShapeError
from uop_tensor.creation import arange
from uop_tensor.elementwise import erf, exp, result_type, sqrt, where
from uop_tensor.graphs.promotion import floating, widened
from uop_tensor.random import uniform
from uop_tensor.shapes import integers, parse_axis
from uop_tensor.tensor import Tensor, as_tensor

__all__ = [
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "scaled_dot_product_attention",
    "sigmoid",
    "softmax",
]


def _wide(x: Tensor) -> Tensor:
    return x.astype(widened(floating(x.dtype)), copy=False)


def _rounded(result: Tensor, *inputs: Tensor | None) -> Tensor:
    dtype = result_type(*(x for x in inputs if x is not None))
    return result.astype(floating(dtype), copy=False)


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
        return _rounded(_wide(x) @ _wide(weight).T + bias, x, weight, bias)
    return x @ weight.T + bias


def sigmoid(input: Tensor) -> Tensor:
    x = _wide(input := as_tensor(input))
    small = exp(where(x < 0, x, -x))  # Never overflows. abs would give no gradient at 0.
    return _rounded(where(x < 0, small, 1) / (1 + small), input)


def softmax(
    input: Tensor, dim: int = -1, dtype: object = None, *, axis: int | None = None
) -> Tensor:
    """`axis` is the Array API's name for `dim`."""
    input = as_tensor(input) if dtype is None else as_tensor(input).astype(dtype)
    x = _wide(input)
    line = parse_axis(dim if axis is None else axis, x._dims, "softmax")
    # The largest power is 1, so that none overflows.
    powers = x if x.shape[line] == 0 else exp(x - x.max(line, keepdims=True).detach())
    return _rounded(powers / powers.sum(line, keepdims=True), input)


def gelu(input: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    x = _wide(input := as_tensor(input))
    if approximate == "none":
        return _rounded(0.5 * x * (1 + erf(x * math.sqrt(0.5))), input)
    if approximate != "tanh":
        raise ValueError(f'gelu takes approximate="none" or "tanh", not {approximate!r}')
    # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which is cheaper and does not cancel.
    scale = -2 * math.sqrt(2 / math.pi)
    return _rounded(x / (1 + exp(x * (scale + scale * 0.044715 * (x * x)))), input)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    x = _wide(input := as_tensor(input))
    shape = integers(normalized_shape, "a size given to layer_norm")
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"layer_norm needs an input that ends in {shape}, not one of {x.shape}")
    for name, given in (("weight", weight), ("bias", bias)):
        if given is not None and given.shape != shape:
            raise ShapeError(f"layer_norm needs a {name} of shape {shape}, not {given.shape}")
    axes = range(-len(shape), 0)
    centred = x - x.mean(axes, keepdims=True)
    y = centred * (1 / sqrt((centred * centred).mean(axes, keepdims=True) + eps))
    y = y if weight is None else y * weight
    return _rounded(y if bias is None else y + bias, input)


def embedding(input: Tensor, weight: Tensor) -> Tensor:
    """The rows of `weight` that the integers in `input` name."""
    weight = as_tensor(weight)
    indices = as_tensor(input, weight.device)
    if weight.ndim != 2:
        raise ShapeError(f"embedding needs a weight of shape (rows, features), not {weight.shape}")
    if not indices.dtype.is_integer:
        raise DTypeError(f"embedding needs integer indices, not {indices.dtype}")
    if indices.dtype.is_signed:  # A negative index is an error here, and does not wrap.
        indices = where(indices < 0, dtypes.int64.max, indices.astype(dtypes.int64))
    return weight[indices]


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """Attention of queries `(..., L, E)` to keys `(..., S, E)` with values `(..., S, V)`.

    A boolean mask is true where a query may attend, and a float mask is added to the scores.
    `is_causal` lets query `i` attend to the keys up to `i`. A query that the mask lets attend to
    nothing gives zeros. Each weight is dropped with the probability `dropout_p`.
    """
    inputs = [as_tensor(x) for x in (query, key, value)]
    q, k, v = map(_wide, inputs)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            "attention needs a query (..., L, E), a key (..., S, E) and a value (..., S, V), "
            f"not {q.shape}, {k.shape} and {v.shape}"
        )
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p is a probability from 0 to 1, not {dropout_p}")
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        mask = as_tensor(attn_mask, q.device)
        if mask.dtype.is_integer:
            raise DTypeError(f"attn_mask must be bool or a float, not {mask.dtype}")
        scores = where(mask, scores, -math.inf) if mask.dtype is dtypes.bool_ else scores + mask
    if is_causal:
        rows, columns = (arange(size, device=q.device) for size in scores.shape[-2:])
        scores = where(columns <= rows[:, None], scores, -math.inf)
    if k.shape[-2] == 0:
        return _rounded(scores @ v, *inputs)
    peak = scores.max(-1, keepdims=True).detach()
    if attn_mask is None:
        powers = exp(scores - peak)
        total = powers.sum(-1, keepdims=True)
    else:
        is_blind = peak == -math.inf
        powers = exp(scores - where(is_blind, 0, peak))
        total = where(is_blind, 1, powers.sum(-1, keepdims=True))
    if dropout_p > 0:
        is_kept = uniform(powers.shape, device=q.device) >= dropout_p
        powers = where(is_kept, powers / (1 - dropout_p), 0)
    return _rounded(powers @ v / total, *inputs)
