"""Multi-head attention, with PyTorch's packed projections and its meaning of masks."""

from __future__ import annotations

import functools
import math
import operator

from uop.errors import DTypeError, ShapeError
from uop_tensor.elementwise import where
from uop_tensor.manipulation import broadcast_to, concat
from uop_tensor.nn import functional as F
from uop_tensor.nn import init
from uop_tensor.nn.functional.arguments import require_probability
from uop_tensor.nn.functional.attention import attention_weights
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.nn.layers.dense import Linear
from uop_tensor.nn.layers.layer import Layer, new_parameter
from uop_tensor.nn.parameter import Parameter
from uop_tensor.tensor import Tensor, as_tensor


class MultiheadAttention(Layer):
    """Attention of `(L, N, E)`, of `(N, L, E)` with `batch_first`, or of `(L, E)`."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: object = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ShapeError(f"an embed_dim of {embed_dim} cannot be cut into {num_heads} heads")
        require_probability(dropout, "dropout")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def made_if(is_wanted: bool, *shape: int) -> Parameter | None:
            return new_parameter(shape, device, dtype) if is_wanted else None

        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = made_if(is_packed, 3 * embed_dim, embed_dim)
        self.q_proj_weight = made_if(not is_packed, embed_dim, embed_dim)
        self.k_proj_weight = made_if(not is_packed, embed_dim, self.kdim)
        self.v_proj_weight = made_if(not is_packed, embed_dim, self.vdim)
        self.in_proj_bias = made_if(bias, 3 * embed_dim)
        self.bias_k, self.bias_v = (made_if(add_bias_kv, 1, 1, embed_dim) for _ in range(2))
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        for name, parameter in self._parameters.items():
            if name.endswith("weight"):
                init.xavier_uniform_(parameter)
            elif name.startswith("bias"):
                init.xavier_normal_(parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output and the weights. A boolean mask is true where attention is *not* allowed."""
        is_self = query is key is value
        inputs = [as_tensor(x) for x in (query, key, value)]
        is_batched = inputs[0].ndim == 3
        q, k, v = self._projected(self._batch_first(inputs), is_self)
        mask = self._mask(q, k, attn_mask, key_padding_mask, is_batched)
        keys = k.shape[1]
        k, v = self._with_extra_keys(k, self.bias_k), self._with_extra_keys(v, self.bias_v)
        if mask is not None:
            mask = F.pad(mask, (0, k.shape[1] - keys), value=int(mask.dtype.is_bool))
        # As in PyTorch, `is_causal` beside a mask only says that the mask is the causal one.
        is_causal = is_causal and attn_mask is None
        if is_causal and k.shape[1] != keys:
            raise ValueError("with add_bias_kv or add_zero_attn, is_causal needs its attn_mask")
        dropout = self.dropout if self.training else 0.0
        powers, total = attention_weights(self._heads(q), self._heads(k), mask, dropout, is_causal)
        mixed = rounded(powers @ self._heads(v) / total, v).swapaxes(1, 2).reshape(q.shape)
        if not self.batch_first:
            mixed = mixed.swapaxes(0, 1)
        output = self.out_proj(mixed if is_batched else mixed.reshape(q.shape[1:]))
        if not need_weights:
            return output, None
        weights = powers / total
        weights = rounded(weights.mean(1) if average_attn_weights else weights, v)
        return output, weights if is_batched else weights[0]

    def _batch_first(self, inputs: list[Tensor]) -> list[Tensor]:
        ranks, widths = {x.ndim for x in inputs}, (self.embed_dim, self.kdim, self.vdim)
        if ranks in ({2}, {3}) and tuple(x.shape[-1] for x in inputs) == widths:
            q, k, v = (
                x[None] if x.ndim == 2 else x if self.batch_first else x.swapaxes(0, 1)
                for x in inputs
            )
            if q.shape[0] == k.shape[0] and k.shape[:2] == v.shape[:2]:
                return [q, k, v]
        layout = "N, {}, {}" if self.batch_first else "{}, N, {}"
        wanted = ", ".join(
            f"({layout.format(*sizes)})" for sizes in zip("LSS", widths, strict=True)
        )
        raise ShapeError(
            f"MultiheadAttention needs a query, a key and a value of shapes {wanted}, or without "
            f"N, not {', '.join(str(x.shape) for x in inputs)}"
        )

    def _thirds(self, packed: Tensor) -> list[Tensor]:
        return [packed[n * self.embed_dim : (n + 1) * self.embed_dim] for n in range(3)]

    def _projected(self, inputs: list[Tensor], is_self: bool) -> list[Tensor]:
        packed, bias, width = self.in_proj_weight, self.in_proj_bias, self.embed_dim
        if is_self and packed is not None:
            together = F.linear(inputs[0], packed, bias)
            return [together[..., n * width : (n + 1) * width] for n in range(3)]
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        weights = [w for w in separate if w is not None] if packed is None else self._thirds(packed)
        return list(
            map(F.linear, inputs, weights, [None] * 3 if bias is None else self._thirds(bias))
        )

    def _with_extra_keys(self, x: Tensor, learnt: Tensor | None) -> Tensor:
        if learnt is not None:
            x = concat([x, broadcast_to(learnt, (x.shape[0], 1, self.embed_dim))], 1)
        return F.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _heads(self, x: Tensor) -> Tensor:
        return wide(x).reshape(*x.shape[:2], self.num_heads, self.head_dim).swapaxes(1, 2)

    def _mask(
        self, q: Tensor, k: Tensor, pairs: Tensor | None, padding: Tensor | None, is_batched: bool
    ) -> Tensor | None:
        """Both masks as one for `(N, heads, L, S)`: true where allowed, or else a float."""
        batch, queries, keys, masks = q.shape[0], q.shape[1], k.shape[1], []
        if pairs is not None:
            shapes = [(queries, keys), (batch * self.num_heads, queries, keys)]
            pairs = _checked_mask("attn_mask", as_tensor(pairs, q.device), shapes)
            masks.append(pairs if pairs.ndim == 2 else pairs.reshape(batch, -1, queries, keys))
        if padding is not None:
            shapes = [(batch, keys) if is_batched else (keys,)]
            padding = _checked_mask("key_padding_mask", as_tensor(padding, q.device), shapes)
            masks.append(padding.reshape(batch, 1, 1, keys))
        if all(mask.dtype.is_bool for mask in masks):
            return ~functools.reduce(operator.or_, masks) if masks else None
        added = (where(mask, -math.inf, 0.0) if mask.dtype.is_bool else mask for mask in masks)
        return functools.reduce(operator.add, added)


def _checked_mask(name: str, mask: Tensor, shapes: list[tuple[int, ...]]) -> Tensor:
    if mask.dtype.is_integer:
        raise DTypeError(f"{name} must be bool or a float, not {mask.dtype}")
    if mask.shape not in shapes:
        raise ShapeError(
            f"{name} needs the shape {' or '.join(map(str, shapes))}, not {mask.shape}"
        )
    return mask
