"""Shifts and masks by constants, so that a field of a field is read in one step.

The rules hold for signed and unsigned types alike: a shift moves every bit of an `&` the same way.
"""

from __future__ import annotations

from uop import dtypes
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.ir.pattern import PatternMatcher, UPat

rules = PatternMatcher()

_x = UPat.var("x", (*dtypes.INTEGERS, dtypes.index))
_a, _b, _mask, _field = map(UPat.const, ("a", "b", "mask", "field"))


@rules.add(((_x >> _a) >> _b).named("u"), ((_x << _a) << _b).named("u"))
def merge_shifts(u: UOp, x: UOp, a: UOp, b: UOp) -> UOp | None:
    """`x >> 3 >> 2  ->  x >> 5`. A count of the whole width already shifts everything out."""
    if a.arg < 0 or b.arg < 0:
        return None
    return x.apply(u.op, x, min(a.arg + b.arg, x.dtype.bits))


@rules.add(((_x & _mask) >> _b) & _field)
def merge_masks_across_shift(x: UOp, mask: UOp, b: UOp, field: UOp) -> UOp | None:
    """`(x & 0xFF) >> 4 & 3  ->  x >> 4 & 3`, which then merges with a shift in `x`."""
    return (x >> b) & ((mask.arg >> b.arg) & field.arg) if 0 <= b.arg < x.dtype.bits else None


@rules.add(((_x >> _a).named("shifted") & _mask) >> _b)
def shift_before_masking(shifted: UOp, mask: UOp, b: UOp) -> UOp | None:
    """`(x >> 8 & 0xFF) >> 4  ->  x >> 8 >> 4 & 0xF`."""
    return (shifted >> b) & (mask.arg >> b.arg) if 0 <= b.arg < shifted.dtype.bits else None


@rules.add(UPat(Ops.AND, src=(_x, _mask)))
def drop_idle_mask(x: UOp, mask: UOp) -> UOp | None:
    """`x & 0xFF  ->  x` where `0 <= x < 256`."""
    low, high = x.bounds
    ones = (1 << int(high).bit_length()) - 1
    return x if low >= 0 and mask.arg & ones == ones else None
