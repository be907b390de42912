"""The sums that a gradient takes. Halves accumulate in float32, and are rounded once."""

from __future__ import annotations

from collections.abc import Iterable

from uop import dtypes
from uop.ir import Ops, UOp, tensors


def summed(x: UOp, axes: Iterable[int]) -> UOp:
    wide = dtypes.widened(x.dtype)
    return tensors.reduce(x.cast(wide), Ops.ADD, axes).cast(x.dtype)


def added_at(total: UOp, positions: UOp, d: UOp) -> UOp:
    """`total`, with `d` added at positions that may repeat."""
    wide = dtypes.float32 if total.dtype.is_half and positions.shape else total.dtype
    return tensors.scatter(total.cast(wide), positions, d.cast(wide), Ops.ADD).cast(total.dtype)
