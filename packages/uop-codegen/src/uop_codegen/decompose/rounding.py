"""Rounding to whole numbers, and the remainder of floats. All results are exact."""

from __future__ import annotations

import math

from uop.ir import Ops, UOp, loops
from uop_codegen.decompose.floats import Format, any_lane, bits_of, flip_sign, magnitude, sign_bit


def round_to_whole(f: Format, op: Ops, x: UOp) -> UOp:
    """`ROUND`, `TRUNC`, `FLOOR` or `CEIL`. The result has the sign of `x`, even if it is zero."""
    a = magnitude(x)
    limit = 2.0**f.fraction_bits  # From here up, floats have no fraction.
    whole = a + limit - limit
    if op is not Ops.ROUND:
        down = (whole > a).where(whole - 1.0, whole)
        up = (whole < a).where(whole + 1.0, whole)
        if op is Ops.TRUNC:
            whole = down
        else:
            whole = (x < 0.0 if op is Ops.FLOOR else x > 0.0).where(up, down)
    return (a < limit).where(flip_sign(whole, sign_bit(x)), x)


def is_whole(f: Format, a: UOp) -> UOp:
    """For an `a` that is not negative. Infinity counts as whole."""
    limit = 2.0**f.fraction_bits
    return (a >= limit) | (a + limit - limit).eq(a)


def remainder(f: Format, x: UOp, y: UOp) -> UOp:
    """C's `fmod`, by long division of the significands, as many bits at a time as fit."""
    a, b = magnitude(x), magnitude(y)
    (dividend, a_field), (divisor, b_field) = _unpack(f, a), _unpack(f, b)
    defined = (a < math.inf) & (b > 0.0)
    spare = x.dtype.bits - f.fraction_bits - 1

    def step(_: UOp, rest: UOp, gap: UOp) -> tuple[UOp, UOp, UOp]:
        shift = (gap < spare).where(gap, spare)
        rest, gap = rest.apply(Ops.REM, rest << shift, divisor), gap - shift
        return any_lane(gap.ne(0)), rest, gap

    gap = (defined & (b <= a)).where(a_field - b_field, 0)
    _, rest, _ = loops.loop(loops.new_scope(), (loops.TRUE, dividend, gap), step, running=0)
    value = rest.bitcast(f.signed).cast(f.dtype) * 2.0**-f.fraction_bits
    value = flip_sign(value * f.from_exponent_field(b_field), sign_bit(x))
    return defined.where((a < b).where(x, value), math.nan)


def _unpack(f: Format, a: UOp) -> tuple[UOp, UOp]:
    """The significand as an integer, and the exponent field, which counts as 1 for subnormals."""
    field = bits_of(a) >> f.fraction_bits
    field = field.eq(0).where(1, field)
    return bits_of(a) - ((field - 1) << f.fraction_bits), field
