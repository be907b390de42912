"""Dropout. Its draws come from `uop.random`, so they are new at each call under `jit` too."""

from __future__ import annotations

from uop.errors import ShapeError
from uop_tensor.elementwise import where
from uop_tensor.nn.functional.arguments import delivered, require_probability
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.random import uniform
from uop_tensor.tensor import Tensor, as_tensor


def _drop(input: Tensor, p: float, training: bool, inplace: bool, shared_axes: int) -> Tensor:
    """One draw decides for all of the last `shared_axes`."""
    require_probability(p, "the p of dropout")
    if not training or p == 0:
        return input
    shape = (*input.shape[: input.ndim - shared_axes], *(1,) * shared_axes)
    is_kept = uniform(shape, device=input.device) >= p
    result = where(is_kept, wide(input) * (0 if p == 1 else 1 / (1 - p)), 0)
    return delivered(rounded(result, input), input, inplace)


def _drop_channels(input: Tensor, p: float, training: bool, inplace: bool, rank: int) -> Tensor:
    if input.ndim not in (rank + 1, rank + 2):
        raise ShapeError(
            f"dropout{rank}d needs an input of {rank + 1} or {rank + 2} axes, not {input.shape}"
        )
    return _drop(input, p, training, inplace, rank)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with the probability `p`, and scale the rest to keep the mean."""
    return _drop(as_tensor(input), p, training, inplace, 0)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(N, C, L)` or `(C, L)`."""
    return _drop_channels(as_tensor(input), p, training, inplace, 1)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(N, C, H, W)`. As in PyTorch, three axes are `(N, C, L)`."""
    input = as_tensor(input)
    return _drop_channels(input, p, training, inplace, 1 if input.ndim == 3 else 2)
