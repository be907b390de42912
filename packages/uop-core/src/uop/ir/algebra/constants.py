"""Constants, and the operands that leave a value as it is.

A float rule is exact for every input, NaN, infinity and signed zero among them. So `x * 0` and
`x + 0.0` stay. So do transcendentals and `MULADD` of constants: a device may round them otherwise,
and one value must not have two roundings.
"""

from __future__ import annotations

import math

from uop import dtypes
from uop.ir.evaluate import fold
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.pattern import PatternMatcher, UPat
from uop.ir.tensors import identity_of

rules = PatternMatcher()

_INTEGERS = (*dtypes.INTEGERS, dtypes.index)
_EXACT = (*_INTEGERS, dtypes.bool_)
_POSITION_OPS = Group.ELEMENTWISE | {Ops.AFTER, Ops.BROADCAST}
_any, _c = UPat.var("x"), UPat.const("c")
_integer, _exact = UPat.var("x", _INTEGERS), UPat.var("x", _EXACT)
_float = UPat.var("x", dtypes.FLOATS)


def is_zero(node: UOp) -> bool:
    """Whether this is the constant whose bits are all 0, which -0.0 is not."""
    return node.op is Ops.CONST and node.arg == 0 and math.copysign(1, node.arg) > 0


@rules.add(UPat(Group.ELEMENTWISE - Group.TRANSCENDENTAL - {Ops.MULADD, Ops.WHERE}, name="u"))
def fold_constants(u: UOp) -> UOp | None:
    """`2 + 3  ->  5`. A constant keeps neither the sign nor the payload of a NaN, so those stay."""
    if u.src[0].op is not Ops.CONST or u.src[-1].op is not Ops.CONST:
        return None
    values = [source.arg for source in u.src]
    result = fold(u.op, u.dtype, u.src[0].dtype, values)
    if result != result or (u.op is Ops.BITCAST and values[0] != values[0]):
        return None
    return UOp.const(result, u.dtype)


@rules.add(UPat(Group.ELEMENTWISE - {Ops.ADD, Ops.SUB, Ops.NEG}, _EXACT, name="u"))
def fold_single_value(u: UOp) -> UOp | None:
    """`r // 8  ->  0` for `r < 8`: an integer or a condition whose bounds meet is a constant."""
    low, high = u.bounds
    return UOp.const(low, u.dtype) if low == high and not _is_guarded_position(u) else None


def _is_guarded_position(u: UOp) -> bool:
    """`after(0, check) * stride` is 0, but an access at it must still wait for the check."""
    known = u.toposort(
        lambda x: x.op in _POSITION_OPS and x.dtype.is_integer and x.bounds.low == x.bounds.high
    )
    return any(x.op is Ops.AFTER for x in known)


@rules.add(UPat(Group.REDUCTION, _EXACT, (_any, _c), name="u"))
def drop_identity(u: UOp, x: UOp, c: UOp) -> UOp | None:
    """`x + 0`, `x * 1`, `x & true`, `x | 0`, `x ^ 0`  ->  `x`."""
    return x if c.arg == identity_of(u.op, u.dtype) else None


@rules.add(_integer - 0, _integer // 1, _integer << 0, _integer >> 0)
@rules.add(UPat(Ops.TRUNCDIV, src=(_integer, UPat(Ops.CONST, arg=1))))
def drop_right_identity(x: UOp) -> UOp:
    """`x - 0`, `x // 1`, `x << 0`, `x >> 0`  ->  `x`."""
    return x


@rules.add(_exact | _c)
def absorb_into_ones(c: UOp) -> UOp | None:
    """`x | true  ->  true`, and the same with every bit set."""
    return c if c.arg == c.dtype.convert(-1) else None


@rules.add(_integer - _integer, _exact ^ _exact, _integer // 0, _integer % 0)
def cancel_to_zero(x: UOp) -> UOp:
    """`x - x`, `x ^ x`, `x // 0`, `x % 0`  ->  `0`."""
    return UOp.const(0, x.dtype)


@rules.add(UPat(Group.IDEMPOTENT, src=(_any, _any)))
def drop_repeated_operand(x: UOp) -> UOp:
    """`max(x, x)`, `x & x`  ->  `x`."""
    return x


@rules.add(*(UPat(op, src=(UPat(op, src=(_any,)),)) for op in (Ops.NEG, Ops.NOT)))
def cancel_double_negation(x: UOp) -> UOp:
    """`-(-x)`, `~~x`  ->  `x`."""
    return x


@rules.add(
    *(
        UPat(op, _INTEGERS, (UPat(op, src=(_any, UPat.const("a"))), _c), name="u")
        for op in Group.ASSOCIATIVE
    )
)
def merge_constants(u: UOp, x: UOp, a: UOp, c: UOp) -> UOp | None:
    """`(x + a) + c  ->  x + (a + c)`, for each op that is associative with wrapping."""
    if u.dtype.scalar is dtypes.index and u.op in (Ops.ADD, Ops.MUL):
        return None  # The linear form does this, and knows when a constant would not fit.
    return x.apply(u.op, x, fold(u.op, u.dtype, u.dtype, (a.arg, c.arg)))


@rules.add(UPat((Ops.MOD, Ops.REM), src=(_integer, UPat.var("d"))))
def drop_idle_modulo(x: UOp, d: UOp) -> UOp | None:
    """`x % d  ->  x` where `0 <= x < d`."""
    return x if x.bounds.low >= 0 and x.bounds.high < d.bounds.low else None


@rules.add(UPat((Ops.ADD, Ops.SUB), src=(_float, UPat(Ops.CONST, arg=0, name="c")), name="u"))
def drop_float_zero(u: UOp, x: UOp, c: UOp) -> UOp | None:
    """`x + -0.0`, `x - 0.0`  ->  `x`. With the other sign, -0.0 would become 0.0."""
    return x if is_zero(c) == (u.op is Ops.SUB) else None


@rules.add(_float * 1)
def drop_float_one(x: UOp) -> UOp | None:
    """`x * 1.0  ->  x`, unless `x` is a product, which a fused sum would then leave unrounded."""
    return None if x.op is Ops.MUL else x


@rules.add(_float.maximum(-math.inf), _float.minimum(math.inf))
def drop_infinite_limit(x: UOp) -> UOp:
    """`max(x, -inf)  ->  x`."""
    return x


@rules.add((_float / _c).named("u"))
def divide_by_power_of_two(u: UOp, x: UOp, c: UOp) -> UOp | None:
    """`x / 4.0  ->  x * 0.25`, where the type holds the reciprocal."""
    if abs(math.frexp(c.arg)[0]) != 0.5:
        return None
    reciprocal = UOp.const(1 / c.arg, c.dtype)
    return u.replace(op=Ops.MUL, src=(x, reciprocal)) if reciprocal.arg * c.arg == 1 else None
