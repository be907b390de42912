"""Scaled dot-product attention, on `(batch, heads, length, features)`.

The weights are divided by their sum last, so that a kernel need not store them. The backward pass
makes them again from the logarithm of that sum.
"""

from __future__ import annotations

import math
from typing import Any

from torch.fx import Node

from uop.ir import UOp, formulas, tensors
from uop_tensor.graphs.contraction import matmul
from uop_tensor.shapes import coordinates
from uop_torch.rules.activations import safe_powers
from uop_torch.rules.operands import sizes, spread, swapped, total, wide
from uop_torch.rules.table import Call, rule

_HEADS, _LAST = 1, (3,)


def _for_each_head(shared: UOp, query: UOp) -> UOp:
    """Neighbouring heads of the query may share one head of the keys and values."""
    batch, heads, *rest = sizes(shared)
    group = sizes(query)[_HEADS] // heads
    apart = tensors.reshape(wide(shared), (batch, heads, 1, *rest))
    repeated = tensors.expand(apart, (batch, heads, group, *rest))
    return tensors.reshape(repeated, (batch, heads * group, *rest))


def _for_shared_heads(grad: UOp, shared: UOp) -> UOp:
    batch, heads, *rest = sizes(shared)
    group = sizes(grad)[_HEADS] // heads
    return grad if group == 1 else total(tensors.reshape(grad, (batch, heads, group, *rest)), [2])


def _scale(query: UOp, given: float | None) -> float:
    return float(sizes(query)[-1] ** -0.5) if given is None else given


def _scores(q: UOp, k: UOp, is_causal: bool, mask: UOp | None, scale: float) -> UOp:
    scores = matmul(q, swapped(k)) * scale
    if mask is not None:
        scores = scores + tensors.expand(mask.cast(scores.dtype), scores.shape)
    if is_causal:
        is_past = coordinates(scores.shape, 3) <= coordinates(scores.shape, 2)
        scores = is_past.where(scores, -math.inf)
    return scores


def _drops_nothing(node: Node) -> bool:
    return len(node.args) < 4 or not node.args[3]


@rule("_scaled_dot_product_flash_attention_for_cpu", only_if=_drops_nothing)
def attention(
    call: Call,
    query: UOp,
    key: UOp,
    value: UOp,
    dropout: float,
    is_causal: bool,
    mask: UOp | None,
    scale: float | None,
) -> list[UOp]:
    q, k, v = wide(query), _for_each_head(key, query), _for_each_head(value, query)
    peak, powers, sums = safe_powers(_scores(q, k, is_causal, mask, _scale(query, scale)), _LAST)
    weighted = matmul(powers, v)
    return [weighted / spread(sums, _LAST, weighted), peak + formulas.log(sums)]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    call: Call,
    grad: UOp,
    query: UOp,
    key: UOp,
    value: UOp,
    out: UOp,
    log_sums: UOp,
    *settings: Any,
) -> list[UOp]:
    _, is_causal, mask, scale = settings
    q, k, v = wide(query), _for_each_head(key, query), _for_each_head(value, query)
    grad, scale = wide(grad), _scale(query, scale)
    scores = _scores(q, k, is_causal, mask, scale)
    weights = formulas.exp(scores - spread(log_sums.cast(scores.dtype), _LAST, scores))
    mean = spread(total(grad * wide(out), _LAST), _LAST, scores)
    of_scores = weights * (matmul(grad, swapped(v)) - mean) * scale
    return [
        matmul(of_scores, k),
        _for_shared_heads(matmul(swapped(of_scores), q), key),
        _for_shared_heads(matmul(swapped(weights), grad), value),
    ]
