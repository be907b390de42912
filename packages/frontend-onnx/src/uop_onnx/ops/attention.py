"""Attention, as the graph of `scaled_dot_product_attention`, which need not store its weights."""

from __future__ import annotations

import functools
import math

import uop
from uop import Tensor
from uop.errors import ModelError, ShapeError
from uop_onnx.evaluation import Body
from uop_onnx.registry import Call, operator
from uop_onnx.values import as_tensor, dtype_of
from uop_tensor.nn.functional.attention import masked_weights
from uop_tensor.nn.functional.precision import rounded, wide


def _in_heads(x: Tensor, heads: int | None, name: str) -> Tensor:
    """`(batch, heads, length, size)`."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads or x.shape[2] % heads:
        raise ShapeError(f"a tensor of shape {x.shape} cannot be cut into {name}={heads} heads")
    return uop.moveaxis(x.reshape(*x.shape[:2], heads, x.shape[2] // heads), 2, 1)


def _like(x: Tensor, given: Tensor) -> Tensor:
    """`x`, which has heads, in the layout of `given`."""
    batch, heads, length, size = x.shape
    return x if given.ndim == 4 else uop.moveaxis(x, 1, 2).reshape(batch, length, heads * size)


def _for_each_head(shared: Tensor, q: Tensor) -> Tensor:
    if shared.ndim != 4 or q.ndim != 4 or not shared.shape[1] or q.shape[1] % shared.shape[1]:
        raise ShapeError(
            f"the heads (axis 1 of 4) of {shared.shape} must divide those of {q.shape}"
        )
    return uop.repeat(wide(shared), q.shape[1] // shared.shape[1], 1)


def _scores(q: Tensor, key: Tensor, scale: float | None) -> Tensor:
    products = wide(q) @ _for_each_head(key, q).mT
    return products * (max(q.shape[3], 1) ** -0.5 if scale is None else scale)


def _in_sight(
    scores: Tensor, past: int, lengths: Tensor | None, behind: int, ahead: int
) -> list[Tensor]:
    """The tests that a key must pass. A negative `behind` or `ahead` is no limit."""
    queries, keys = (uop.arange(size, device=scores.device) for size in scores.shape[2:])
    tests, places = [], queries[:, None] + past
    if lengths is not None:
        lengths = lengths.reshape(lengths.size, 1, 1, 1)
        tests.append(keys < lengths)
        places = places + lengths - scores.shape[2]
    if behind >= 0:
        tests.append(keys >= places - behind)
    if ahead >= 0:
        tests.append(keys <= places + ahead)
    return tests


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    call: Call,
) -> tuple[Tensor, ...]:
    if (past_key is None) != (past_value is None) or not (past_key is None or lengths is None):
        raise ModelError("past_key and past_value come together, and without nonpad_kv_seqlen")
    if qk_matmul_output_mode not in range(4):
        raise ModelError(f"qk_matmul_output_mode is from 0 to 3, not {qk_matmul_output_mode}")
    q = _in_heads(query, q_num_heads, "q_num_heads")
    key, value = (_in_heads(x, kv_num_heads, "kv_num_heads") for x in (key, value))
    past = 0
    if past_key is not None and past_value is not None:
        past = past_key.shape[2]
        key, value = uop.concat([past_key, key], 2), uop.concat([past_value, value], 2)

    products = _scores(q, key, scale)
    scores = capped = uop.tanh(products / softcap) * softcap if softcap > 0 else products
    ahead = 0 if is_causal else right_window_size
    tests = _in_sight(scores, past, lengths, left_window_size, ahead)
    if mask is not None:
        mask = _for_every_key(mask, key.shape[2], call.version)
        if mask.dtype.is_bool:
            tests.append(mask)
        else:
            scores = scores + mask
    if tests:
        scores = uop.where(functools.reduce(uop.logical_and, tests), scores, -math.inf)
    if softmax_precision is not None:
        scores = scores.astype(uop.result_type(scores, dtype_of(softmax_precision)), copy=False)
    may_be_blind = mask is not None or lengths is not None or left_window_size >= 0
    powers, total = masked_weights(scores, may_be_blind)
    y = _like(rounded(powers @ _for_each_head(value, q) / total, query), query)
    if call.outputs < 4:
        return y, key, value
    stages = products, capped, scores, powers / total
    return y, key, value, rounded(stages[qk_matmul_output_mode], query)


def _for_every_key(mask: Tensor, keys: int, version: int) -> Tensor:
    """Since version 24, a mask that ends early hides the remaining keys."""
    if not mask.dtype.is_bool:
        mask = wide(mask)
    if version < 24 or not mask.ndim or mask.shape[-1] >= keys:
        return mask
    widths = [*[(0, 0)] * (mask.ndim - 1), (0, keys - mask.shape[-1])]
    return uop.pad(mask, widths, constant_values=False if mask.dtype.is_bool else -math.inf)


@operator("ai.onnx.preview.FlexAttention")
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    prob_mod: Body | None = None,
    scale: float | None = None,
    score_mod: Body | None = None,
    softmax_precision: int | None = None,
) -> Tensor:
    scores = _scores(query, key, scale)
    dtype = scores.dtype if softmax_precision is None else dtype_of(softmax_precision)

    def modified(x: Tensor, body: Body | None) -> Tensor:
        return x if body is None else wide(as_tensor(body(x.astype(dtype))[0], x.device))

    scores = modified(scores.astype(uop.result_type(scores, dtype), copy=False), score_mod)
    powers, total = masked_weights(scores, may_be_blind=score_mod is not None)
    if prob_mod is not None:
        powers, total = modified(powers / total, prob_mod), 1
    return rounded(powers @ _for_each_head(value, query) / total, query)


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = wide(_in_heads(x, num_heads, "num_heads"))
    half = (rotary_embedding_dim or heads.shape[3]) // 2
    if position_ids is not None:
        cos, sin = cos[position_ids], sin[position_ids]
    if cos.ndim != 3 or cos.shape[2] != half or sin.shape != cos.shape:
        raise ShapeError(
            f"the angles need the shape (batch, length, {half}), not {cos.shape} and {sin.shape}"
        )
    # The two members of a pair lie along an axis of their own.
    axis, layout = (-1, (half, 2)) if interleaved else (-2, (2, half))
    pairs = heads[..., : 2 * half].reshape(*heads.shape[:3], *layout)
    signs = uop.arange(2, device=x.device) * 2 - 1
    signs = signs if interleaved else signs[:, None]
    cos, sin = (uop.expand_dims(wide(table)[:, None], axis) for table in (cos, sin))
    y = (pairs * cos + uop.flip(pairs, axis) * (sin * signs)).reshape(*heads.shape[:3], 2 * half)
    if 2 * half != heads.shape[3]:
        y = uop.concat([y, heads[..., 2 * half :]], -1)
    return _like(rounded(y, x), x)
