"""Attention. The weights are divided by their sum last, so that a kernel need not store them."""

from __future__ import annotations

import math
from typing import NamedTuple

from uop import dtypes
from uop.errors import DTypeError, ShapeError
from uop_tensor.creation import arange
from uop_tensor.elementwise import exp, where
from uop_tensor.nn.functional.arguments import require_probability
from uop_tensor.nn.functional.dropping import dropout
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.repetition import repeat
from uop_tensor.tensor import Tensor, as_tensor


class Weights(NamedTuple):
    """How much each query attends to each key: `powers / total`."""

    powers: Tensor
    total: Tensor | int


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attention of queries `(..., L, E)` to keys `(..., S, E)` with values `(..., S, V)`.

    A boolean mask is true where a query may attend, and a float mask is added to the scores.
    `is_causal` lets query `i` attend to the keys up to `i`. A query that the mask lets attend to
    nothing gives zeros. Each weight is dropped with the probability `dropout_p`. With `enable_gqa`,
    neighbouring heads of the query (axis -3) share one head of the keys and values.
    """
    inputs = [as_tensor(x) for x in (query, key, value)]
    q, k, v = map(wide, inputs)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            "attention needs a query (..., L, E), a key (..., S, E) and a value (..., S, V), "
            f"not {q.shape}, {k.shape} and {v.shape}"
        )
    if enable_gqa:
        k, v = _for_each_head(k, q), _for_each_head(v, q)
    powers, total = attention_weights(q, k, attn_mask, dropout_p, is_causal, scale)
    return rounded(powers @ v / total, *inputs)


def _for_each_head(shared: Tensor, q: Tensor) -> Tensor:
    if min(shared.ndim, q.ndim) < 3 or not shared.shape[-3] or q.shape[-3] % shared.shape[-3]:
        raise ShapeError(
            f"enable_gqa needs the heads (axis -3) of {shared.shape} to divide those of the query, "
            f"{q.shape}"
        )
    return repeat(shared, q.shape[-3] // shared.shape[-3], -3)


def attention_weights(
    q: Tensor,
    k: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None = None,
) -> Weights:
    require_probability(dropout_p, "dropout_p")
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        mask = as_tensor(attn_mask, q.device)
        if mask.dtype.is_integer:
            raise DTypeError(f"attn_mask must be bool or a float, not {mask.dtype}")
        scores = where(mask, scores, -math.inf) if mask.dtype is dtypes.bool_ else scores + mask
    if is_causal:
        rows, columns = (arange(size, device=q.device) for size in scores.shape[-2:])
        scores = where(columns <= rows[:, None], scores, -math.inf)
    powers, total = masked_weights(scores, may_be_blind=attn_mask is not None)
    return Weights(dropout(powers, dropout_p), total)


def masked_weights(scores: Tensor, may_be_blind: bool) -> Weights:
    """The softmax of each row. A blind one, which is all `-inf`, gives zeros."""
    if scores.shape[-1] == 0:
        return Weights(scores, 1)
    peak = scores.max(-1, keepdims=True).detach()
    if not may_be_blind:
        powers = exp(scores - peak)
        total = powers.sum(-1, keepdims=True)
    else:
        is_blind = peak == -math.inf
        powers = exp(scores - where(is_blind, 0, peak))
        total = where(is_blind, 1, powers.sum(-1, keepdims=True))
    return Weights(powers, total)
