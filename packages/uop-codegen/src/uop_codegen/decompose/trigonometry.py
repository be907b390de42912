"""`sin` and `cos`, as a number of quarter turns and a polynomial in the angle that is left.

That angle is a pair, accurate even for the floats that lie nearest to a multiple of pi / 2.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from uop.ir import Ops, UOp, loops
from uop_codegen.decompose import pairs
from uop_codegen.decompose.floats import (
    Format,
    any_lane,
    at_most,
    bits_of,
    flip_sign,
    magnitude,
    sign_bit,
)
from uop_codegen.decompose.pairs import Pair


class Angle(NamedTuple):
    """`turns * pi / 2 + head + tail`. Only the lowest two bits of `turns` count."""

    turns: UOp
    head: UOp
    tail: UOp


def short_limit(f: Format) -> float:
    """The largest angle for which three terms of pi / 2 are enough."""
    return 2.0 ** (17 if f.dtype.bits == 32 else 26)


def tamed(f: Format, x: UOp) -> UOp:
    """`|x|`, limited to where the short reduction still leaves a sine between -1 and 1.

    Other rules have relied on those bounds. The product with 0 turns an infinity into NaN.
    """
    a = magnitude(x)
    return f.muladd(a, 0.0, at_most(a, 2.0 ** (f.fraction_bits - 1)))


def reduce_angle(f: Format, a: UOp, *, short: bool) -> Angle:
    """A magnitude in quarter turns. With `short`, it is accurate only up to `short_limit`."""
    near = _cody_waite(f, a)
    if short:
        return near
    huge = a > short_limit(f)

    def slow_side(scope: UOp) -> list[UOp]:
        far = _payne_hanek(f, loops.after(a, scope))
        return [huge.where(yes, no) for yes, no in zip(far, near, strict=True)]

    return Angle(*loops.branch(any_lane(huge), slow_side, lambda _: near))


def sin(f: Format, x: UOp, angle: Angle) -> UOp:
    return flip_sign(_sine(f, angle), sign_bit(x))


def cos(f: Format, angle: Angle) -> UOp:
    return _sine(f, angle._replace(turns=angle.turns + 1))


def _sine(f: Format, angle: Angle) -> UOp:
    turns, r, tail = angle
    z = r * r
    leading, lost = pairs.exact_sum(UOp.const(1.0, r.dtype), z * -0.5)
    sine = r + f.muladd(r * z, f.polynomial(z, f.constants.sin), tail * leading)
    rest = f.muladd(z * z, f.polynomial(z, f.constants.cos), f.muladd(r, -tail, lost))
    value = (turns & 1).eq(0).where(sine, leading + rest)
    return flip_sign(value, turns >> 1 << r.dtype.bits - 1)


def _cody_waite(f: Format, a: UOp) -> Angle:
    """Subtract the nearest multiple of pi / 2, one term at a time."""
    first, second, third = f.constants.half_pi
    shifted = f.muladd(a, 2 / math.pi, f.shifter)
    n = shifted - f.shifter
    r = pairs.residual(f, a, n, UOp.const(first, a.dtype))
    product = pairs.exact_product(f, n, UOp.const(-second, a.dtype))
    head, error = pairs.exact_sum(r, product.head)
    return Angle(bits_of(shifted), head, error + f.muladd(n, -third, product.tail))


def _payne_hanek(f: Format, a: UOp) -> Angle:
    """Multiply the significand by just those bits of 2 / pi that matter modulo a whole turn."""
    width = a.dtype.bits
    bits = bits_of(a)
    significand = bits & (1 << f.fraction_bits) - 1 | 1 << f.fraction_bits
    exponent = (bits >> f.fraction_bits) - (f.bias + f.fraction_bits)
    # A word of zeros goes before the point, since the exponent may be negative.
    first, second, third = _window((0, *f.constants.two_over_pi), exponent + (width - 2), 3)

    # Two words of the product, in fixed point: the top two bits count quarter turns.
    middle = significand * second
    low = middle + significand.apply(Ops.MULHI, significand, third)
    high = significand * first + significand.apply(Ops.MULHI, significand, second)
    high = high + (low < middle).cast(high.dtype)
    turns = (high + (1 << width - 3)) >> width - 2

    # The signed rest, in three pieces that each convert exactly.
    cut = width // 3
    pieces = (
        ((high << 2).bitcast(f.signed) >> cut + 2, width + cut),
        ((high & (1 << cut) - 1) << cut | low >> width - cut, width - cut),
        (low & (1 << width - cut) - 1, 0),
    )
    top, centre, bottom = (
        piece.bitcast(f.signed).cast(f.dtype) * 2.0 ** (place + 2 - 2 * width)
        for piece, place in pieces
    )
    upper = pairs.exact_sum(top, centre)
    head, error = pairs.exact_sum(upper.head, bottom)
    half_pi = Pair.const(f.constants.half_pi, a.dtype)
    rest = pairs.multiply(f, Pair(head, error + upper.tail), half_pi)
    return Angle(turns, (a < math.inf).where(rest.head, math.nan), rest.tail)


def _window(table: tuple[int, ...], start: UOp, count: int) -> list[UOp]:
    """`count` words of a table, from any bit on. A tree of selects stands in for memory."""
    width = start.dtype.bits
    levels = (len(table) - count - 1).bit_length()
    words = [UOp.const(word, start.dtype) for word in table]
    for level in reversed(range(levels)):
        step = 1 << level
        skip = (start & step * width).ne(0)
        words = [
            skip.where(words[i + step], words[i]) if i + step < len(words) else words[i]
            for i in range(count + step)
        ]
    shift = start & width - 1
    return [words[i] << shift | words[i + 1] >> width - shift for i in range(count)]
