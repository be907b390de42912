"""Casts, bitcasts and moves between lanes that undo each other."""

from __future__ import annotations

from uop import dtypes
from uop.dtypes import DType
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.pattern import PatternMatcher, UPat

rules = PatternMatcher()

_x = UPat.var("x")


def _holds(dtype: DType, x: UOp) -> bool:
    """Whether a cast to `dtype` keeps every value that `x` can have."""
    if x.dtype.is_float:
        return dtype.is_float and dtype.bits > x.dtype.bits
    low, high = x.bounds
    return not dtype.is_float and bool(dtype.min <= low and high <= dtype.max)


@rules.add(UPat(Group.CONVERSION, src=(_x,), name="u"))
def drop_idle_conversion(u: UOp, x: UOp) -> UOp | None:
    """`int32(x)  ->  x` for an int32."""
    return x if x.dtype is u.dtype else None


@rules.add(UPat(Ops.CAST, src=(UPat(Ops.CAST, src=(_x,), name="middle"),), name="u"))
def skip_lossless_cast(u: UOp, middle: UOp, x: UOp) -> UOp | None:
    """`index(int64(i))  ->  i`, where the type in the middle holds every value."""
    if x.dtype.is_half and middle.dtype.scalar is dtypes.float32 and u.dtype is not x.dtype:
        return None  # Devices convert a half only to float32, so `decompose` makes this pair.
    return u.replace(src=(x,)) if _holds(middle.dtype, x) else None


@rules.add(UPat(Ops.BITCAST, src=(UPat(Ops.BITCAST, src=(_x,)),), name="u"))
def skip_bitcast(u: UOp, x: UOp) -> UOp:
    """Bits that are read as one type and then as another need only the second."""
    return u.replace(src=(x,))


@rules.add(UPat(Ops.CAST, src=(UPat.var("x", dtypes.bool_),)).ne(0))
def recover_widened_flag(x: UOp) -> UOp:
    """`int32(flag) != 0  ->  flag`."""
    return x


@rules.add(UPat((Ops.BROADCAST, Ops.LANE), src=(UPat.const("c"),), name="u"))
def spread_constant(u: UOp, c: UOp) -> UOp:
    """A constant is the same in every lane."""
    return c.replace(dtype=u.dtype)


@rules.add(UPat(Ops.LANE, src=(UPat((Ops.BROADCAST, Ops.VECTOR), name="vector"),), name="u"))
def pick_lane(u: UOp, vector: UOp) -> UOp:
    """A lane of a vector that was built from scalars is one of them."""
    return vector.src[int(u.arg) if vector.op is Ops.VECTOR else 0]
