"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence

from uop.errors import ShapeError
from uop_tensor.elementwise import sqrt
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.shapes import integers
from uop_tensor.tensor import Tensor, as_tensor


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    x = wide(input := as_tensor(input))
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
    return rounded(y if bias is None else y + bias, input)
