"""Upkeep of the tensors that live from one training step to the next."""

from __future__ import annotations

from collections.abc import Iterable

from uop_tensor.cells import StoredCell
from uop_tensor.reading import realize
from uop_tensor.tensor import Tensor
from uop_tensor.tracing.trace import ACTIVE


def settle(*tensors: Tensor) -> None:
    """Compute tensors now and together, unless a trace is to compute them at its replay.

    Left lazy, each would keep its step's graph alive, and later compute that again by itself.
    """
    if ACTIVE.get() is None:
        realize(*tensors)


def has_data(tensor: Tensor) -> bool:
    """Whether the tensor can be read now, with nothing to compute."""
    cell = tensor._cell
    return ACTIVE.get() is None and isinstance(cell, StoredCell) and cell.storage.is_realized


def zero_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif (gradient := parameter.grad) is not None:
            gradient[...] = 0
