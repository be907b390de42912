"""`exp`, `exp2`, `tanh` and `erf`: no branches, no conversions, and no wider type.

An exponential is `2^n` times a polynomial in what is left of the argument. Nothing on the way is
subnormal unless the argument or the result nearly is, since some CPUs are very slow with those.
"""

from __future__ import annotations

import math

from uop.ir import Ops, UOp
from uop_codegen.decompose.floats import Format, bits_of, clamp
from uop_codegen.decompose.pairs import exact_sum

_LN2 = math.log(2)


def exp(f: Format, x: UOp) -> UOp:
    low, high = exponent_range(f)
    x = clamp(x, low * _LN2, high * _LN2)
    shifted = f.muladd(x, 1 / _LN2, _shifter(f))
    n = shifted - _shifter(f)
    head, tail = f.constants.ln2
    r = f.muladd(n, -tail, f.muladd(n, -head, x))
    return _scale(f, f.polynomial(r, (1.0, 1.0, *f.constants.exp)), shifted, x)


def exp2(f: Format, x: UOp, correction: UOp | None = None) -> UOp:
    """`2^(x + correction)`, where the correction is no more than a few last places of `x`."""
    x = clamp(x, *exponent_range(f))
    shifted = x + _shifter(f)
    r = x - (shifted - _shifter(f))
    # Most of the linear term is added exactly, which leaves little to be rounded.
    head, tail = exact_sum(UOp.const(1.0, x.dtype), r * 0.5)
    if correction is not None:
        r, tail = r + correction, f.muladd(correction, 0.5, tail)
    return _scale(f, head + f.muladd(r, f.polynomial(r, f.constants.exp2), tail), shifted, x)


def exponent_range(f: Format) -> tuple[int, int]:
    """The powers of two at which `_scale` gives zero and infinity."""
    return -f.bias - _headroom(f), f.bias + 2


def _headroom(f: Format) -> int:
    return f.fraction_bits + 2


def _shifter(f: Format) -> float:
    return f.shifter + 2 * f.bias


def _scale(f: Format, value: UOp, shifted: UOp, x: UOp) -> UOp:
    """`value * 2^n` with one rounding, where `shifted = n + _shifter(f)` and n has x's sign.

    One float cannot hold every `2^n`, so a fixed power is split off. At the lowest n the other
    factor has an exponent field of 0: it is zero, and the product needs no underflow to get there.
    """
    negative = x.bitcast(f.signed) < 0
    fixed = negative.where(UOp.const(2.0 ** -_headroom(f), x.dtype), 4.0)
    rest = (bits_of(shifted) << f.fraction_bits) - bits_of(fixed)
    return value * rest.bitcast(x.dtype) * fixed


def tanh(f: Format, x: UOp) -> UOp:
    """`e / (e + 2)` for `e = exp(2 x) - 1`, which is found without cancellation near 0."""
    limit = (f.fraction_bits + 4) * _LN2 / 2
    x = clamp(x, -limit, limit)
    shifted = f.muladd(x, 2 / _LN2, f.shifter + f.bias)
    # One term of ln(2) is enough: its error grows with n, but tanh flattens faster.
    r = f.muladd(shifted - (f.shifter + f.bias), -_LN2 / 2, x)
    power = f.from_exponent_field(bits_of(shifted))
    # Subtracting `1 - power`, rather than adding its negative, keeps the sign of a zero.
    if f.fused:
        e = f.muladd(r * power, f.polynomial(r, (2.0, *f.constants.tanh)), -(1.0 - power))
    else:
        # With products rounded too, the linear term has to be added last to stay within 4 ULP.
        series = r * 2.0 - (0.0 - r * r * f.polynomial(r, f.constants.tanh))
        e = series * power - (1.0 - power)
    return e / (e + 2.0)


def erf(f: Format, x: UOp) -> UOp:
    """`g / sqrt(pi / 4 + g^2)` for a polynomial g, whose errors cancel as the result nears 1."""
    x = clamp(x, -f.constants.erf_limit, f.constants.erf_limit)
    z = x * x
    g = f.muladd(x * z, f.polynomial(z, f.constants.erf), x)
    return g / g.apply(Ops.SQRT, f.muladd(g, g, math.pi / 4))
