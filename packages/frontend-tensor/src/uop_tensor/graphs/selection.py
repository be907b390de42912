"""Where a mask is true. The graphs here have shapes that do not depend on how often it is."""

from __future__ import annotations

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop.ir.node import as_node


def true_count(mask: UOp) -> UOp:
    return tensors.reduce(mask.cast(dtypes.int64), Ops.ADD, range(len(mask.shape)))


def true_first(mask: UOp) -> UOp:
    """Every row-major position: those where `mask` is true in order, and then the others.

    Each position has a place of its own, so all of them can be written at once.
    """
    flags = tensors.flatten(mask)
    size = flags.shape[0]
    counter = dtypes.int32 if as_node(size).bounds.high <= dtypes.int32.max else dtypes.int64
    seen = tensors.scan(flags.cast(counter), Ops.ADD, 0).cast(dtypes.index)
    positions = tensors.iota(size)
    places = flags.where(seen - 1, seen - positions + (size - 1))
    unset = tensors.full(0, counter, (size,))
    return tensors.assign(unset, places, positions.cast(counter))
