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
    """C's `fmod`. With a fused multiply-add, only a huge quotient needs long division."""
    a, b = magnitude(x), magnitude(y)
    defined = (a < math.inf) & (b > 0.0)
    reduced = defined & (b <= a)
    if f.fused:
        # The nearest whole quotient leaves less than b either way, which a float holds exactly.
        limit, quotient = 2.0**f.fraction_bits, a / b
        rest = f.muladd(limit - (quotient + limit), b, a)
        near = (rest < 0.0).where(rest + b, rest)
        huge = reduced & (quotient >= limit)

        def slow_side(scope: UOp) -> list[UOp]:
            return [huge.where(_long_division(f, loops.after(a, scope), b, huge), near)]

        (size,) = loops.branch(any_lane(huge), slow_side, lambda _: [near])
    else:
        size = _long_division(f, a, b, reduced)
    return defined.where((a < b).where(x, flip_sign(size, sign_bit(x))), math.nan)


def _long_division(f: Format, a: UOp, b: UOp, wanted: UOp) -> UOp:
    """The remainder, as many bits at a time as fit. Where it is wanted, `0 < b <= a < inf`."""
    (dividend, a_field), (divisor, b_field) = _unpack(f, a), _unpack(f, b)
    spare = a.dtype.bits - f.fraction_bits - 1

    def step(_: UOp, rest: UOp, gap: UOp) -> tuple[UOp, UOp, UOp]:
        shift = (gap < spare).where(gap, spare)
        rest, gap = rest.apply(Ops.REM, rest << shift, divisor), gap - shift
        return any_lane(gap.ne(0)), rest, gap

    gap = wanted.where(a_field - b_field, 0)
    _, rest, _ = loops.loop(loops.new_scope(), (loops.TRUE, dividend, gap), step, running=0)
    value = rest.bitcast(f.signed).cast(f.dtype) * 2.0**-f.fraction_bits
    return value * f.from_exponent_field(b_field)


def _unpack(f: Format, a: UOp) -> tuple[UOp, UOp]:
    """The significand as an integer, and the exponent field, which counts as 1 for subnormals."""
    field = bits_of(a) >> f.fraction_bits
    field = field.eq(0).where(1, field)
    return bits_of(a) - ((field - 1) << f.fraction_bits), field
