"""Attention."""

from __future__ import annotations

import math

from uop import dtypes
from uop.errors import DTypeError, ShapeError
from uop_tensor.creation import arange
from uop_tensor.elementwise import exp, where
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.random import uniform
from uop_tensor.tensor import Tensor, as_tensor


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
    q, k, v = map(wide, inputs)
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
        return rounded(scores @ v, *inputs)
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
    return rounded(powers @ v / total, *inputs)
