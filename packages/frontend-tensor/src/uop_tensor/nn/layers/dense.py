"""Layers that are a matrix, and those that only reshape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from uop.errors import AxisError, ShapeError
from uop_tensor.nn import functional as F
from uop_tensor.nn import init
from uop_tensor.nn.functional.dense import padding_row
from uop_tensor.nn.layers.layer import Layer, new_parameter, reset_affine_map
from uop_tensor.nn.parameter import Parameter
from uop_tensor.shapes import parse_axis
from uop_tensor.tensor import Tensor, as_tensor


class Identity(Layer):
    """Gives its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Layer):
    """`input @ weight.T + bias`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: object = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.bias = new_parameter(out_features, device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters again."""
        reset_affine_map(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Embedding(Layer):
    """A learnt vector for each integer. That of `padding_idx` starts at zero and is not learnt."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        dtype: object = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, num_embeddings)
        self.weight = new_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """A layer whose weight is a copy of `embeddings`. With `freeze`, it is not learnt."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ShapeError(f"embeddings are a matrix (rows, features), not {weight.shape}")
        layer = cls(weight.shape[0], weight.shape[1], padding_idx, device=weight.device)
        layer.weight = weight
        return layer

    def reset_parameters(self) -> None:
        """Draw the parameters again."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class Flatten(Layer):
    """Merges the axes from `start_dim` to `end_dim`."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        x = as_tensor(input)
        first, last = (parse_axis(n, x._dims, "Flatten") for n in (self.start_dim, self.end_dim))
        if first > last:
            raise AxisError(f"Flatten cannot merge the axes {first} to {last} of {x.shape}")
        merged = math.prod(x.shape[first : last + 1])
        return x.reshape(*x.shape[:first], merged, *x.shape[last + 1 :])


class Unflatten(Layer):
    """Splits one axis into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        x = as_tensor(input)
        axis = parse_axis(self.dim, x._dims, "Unflatten")
        return x.reshape(*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :])
