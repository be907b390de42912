"""Checks of the arguments that several layers share, and what `inplace=True` means."""

from __future__ import annotations

from collections.abc import Collection

from uop.errors import ShapeError
from uop_tensor.tensor import Tensor


def require_choice(value: object, choices: Collection[str], what: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{what} is one of {', '.join(map(repr, choices))}, not {value!r}")


def require_probability(value: float, what: str) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{what} is a probability from 0 to 1, not {value}")


def require_shapes(name: str, shape: tuple[int, ...], **tensors: Tensor | None) -> None:
    for role, given in tensors.items():
        if given is not None and given.shape != shape:
            raise ShapeError(f"{name} needs a {role} of shape {shape}, not {given.shape}")


def delivered(result: Tensor, input: Tensor, inplace: bool) -> Tensor:
    if not inplace:
        return result
    input[...] = result
    return input
