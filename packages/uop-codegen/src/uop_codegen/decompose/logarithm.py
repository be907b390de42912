"""`log`, `log2` and `pow`.

With `x = 2^e m` and m within a factor of sqrt(2) of 1, `log(m)` is an odd series in
`s = (m - 1) / (m + 1)`. `pow` magnifies the logarithm's error by up to the largest exponent, so
there it is carried as a pair.
"""

from __future__ import annotations

import math

from uop.ir import Ops, UOp
from uop.ir.formulas import short_power
from uop_codegen.decompose import pairs
from uop_codegen.decompose.exponential import exp2, exponent_range
from uop_codegen.decompose.floats import Format, bits_of, flip_sign, magnitude, sign_bit
from uop_codegen.decompose.pairs import Pair
from uop_codegen.decompose.rounding import is_whole


def log(f: Format, x: UOp) -> UOp:
    e, u = _normalize(f, x)
    s = u / (u + 2.0)
    z = s * s
    # 2 s = u - s u, so the leading term is exact and the quotient's error only touches the rest.
    rest = f.muladd(z, f.polynomial(z, f.constants.log), -u)
    head, tail = f.constants.ln2
    return _with_edges(x, f.muladd(e, head, u + f.muladd(s, rest, e * tail)))


def log2(f: Format, x: UOp) -> UOp:
    e, u = _normalize(f, x)
    s = _ratio(f, u)
    z = s.head * s.head
    linear, linear_tail = f.constants.log2_linear
    rest = f.muladd(z, f.polynomial(z, (f.constants.log2_cubic[0], *f.constants.log2)), linear_tail)
    product = pairs.multiply(f, s, Pair(UOp.const(linear, x.dtype), rest))
    head, error = pairs.exact_sum(e, product.head)
    return _with_edges(x, head + (error + product.tail))


def _normalize(f: Format, x: UOp) -> tuple[UOp, UOp]:
    """`e` and `u`, both exact, with `x = 2^e (1 + u)`, for a positive and finite x."""
    digits, one = f.fraction_bits, f.bias << f.fraction_bits
    # The bits of `x * 2^digits`, which is normal. Its exponent may spill into the sign's place.
    is_subnormal = x < 2.0 ** (1 - f.bias)
    bits = is_subnormal.where(bits_of(x * 2.0**digits), bits_of(x) + (digits << digits))
    # Adding this carries into the exponent just where the significand passes sqrt(2).
    carry = round((2 - math.sqrt(2)) * 2**digits)
    bits += carry
    m = ((bits & (1 << digits) - 1) + (one - carry)).bitcast(x.dtype)
    shifted = (bits >> digits | bits_of(UOp.const(f.shifter, x.dtype))).bitcast(x.dtype)
    return shifted - (f.shifter + f.bias + digits), m - 1.0


def _ratio(f: Format, u: UOp) -> Pair:
    """`u / (u + 2)`."""
    reciprocal = 1.0 / (u + 2.0)
    s = u * reciprocal
    return Pair(s, pairs.residual(f, u - (s + s), s, u) * reciprocal)


def _with_edges(x: UOp, logarithm: UOp) -> UOp:
    finite = (x < math.inf).where(logarithm, x)
    return (x <= 0.0).where(x.eq(0.0).where(UOp.const(-math.inf, x.dtype), math.nan), finite)


def _precise_log2(f: Format, x: UOp) -> Pair:
    e, u = _normalize(f, x)
    s = _ratio(f, u)
    z = pairs.multiply(f, s, s)
    cubic = Pair.const(f.constants.log2_cubic, x.dtype)
    rest = f.muladd(z.head, f.polynomial(z.head, f.constants.log2), cubic.tail)
    series = pairs.multiply(f, z, pairs.exact_sum(cubic.head, rest))
    series = pairs.add(Pair.const(f.constants.log2_linear, x.dtype), series)
    fraction = pairs.multiply(f, s, series)
    head, error = pairs.exact_sum(e, fraction.head)
    return Pair(_with_edges(x, head), error + fraction.tail)


def power(f: Format, x: UOp, y: UOp) -> UOp:
    if y.op is Ops.CONST:
        short = short_power(1.0 / x, 2) if y.value == -2 else short_power(x, y.value)
        if short is not None:
            return short
    if x.op is Ops.CONST and x.value == 2:
        return exp2(f, y)
    a = magnitude(x)
    logarithm = _precise_log2(f, a)
    head, error = pairs.exact_product(f, y, logarithm.head)
    # Out of range the tail may be huge or NaN, and the head alone decides.
    in_range = magnitude(head) < -exponent_range(f)[0]
    result = exp2(f, head, in_range.where(f.muladd(y, logarithm.tail, error), 0.0))
    result = (y.eq(0.0) | x.eq(1.0) | (a.eq(1.0) & y.eq(y))).where(1.0, result)

    whole = is_whole(f, magnitude(y))
    odd = whole & ~is_whole(f, magnitude(y) * 0.5)
    result = flip_sign(result, odd.where(sign_bit(x), 0))
    return ((x < 0.0) & (x > -math.inf) & ~whole).where(math.nan, result)
