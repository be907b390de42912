"""The layout of float32 and float64, and the steps that the elementary functions share.

Every builder in this package takes scalars or vectors, and a lane's result depends on that lane
alone.
"""

from __future__ import annotations

from collections.abc import Sequence

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, UOp
from uop_codegen.decompose import coefficients

Operand = UOp | float


class Format:
    """A float type, and whether the device has a fused multiply-add for it."""

    def __init__(self, dtype: DType, *, fused: bool) -> None:
        self.dtype, self.fused = dtype.scalar, fused
        self.signed, self.unsigned = dtypes.signed(dtype.bits), dtypes.unsigned(dtype.bits)
        single = dtype.bits == 32
        self.constants = coefficients.FLOAT32 if single else coefficients.FLOAT64
        self.fraction_bits = 23 if single else 52
        self.bias = 127 if single else 1023
        self.shifter = 1.5 * 2.0**self.fraction_bits
        """A sum with this is rounded to an integer, and holds that integer in its lowest bits."""

    def muladd(self, a: UOp, b: Operand, c: Operand) -> UOp:
        return a.apply(Ops.MULADD, a, b, c) if self.fused else a * b + c

    def polynomial(self, x: UOp, terms: Sequence[float]) -> UOp:
        """By Horner's rule. The constant term comes first."""
        total = UOp.const(terms[-1], x.dtype)
        for term in reversed(terms[:-1]):
            total = self.muladd(x, total, term)
        return total

    def from_exponent_field(self, field: UOp) -> UOp:
        """The float whose exponent field is the lowest bits of an integer, with no fraction."""
        return (field << self.fraction_bits).bitcast(self.dtype)


def bits_of(x: UOp) -> UOp:
    return x.bitcast(dtypes.unsigned(x.dtype.bits))


def sign_bit(x: UOp) -> UOp:
    """The bits of `x`, with all but the sign cleared."""
    return bits_of(x) & 1 << x.dtype.bits - 1


def flip_sign(x: UOp, sign: UOp) -> UOp:
    """`x`, negated where `sign` has its highest bit set. Its other bits must be clear."""
    return (bits_of(x) ^ sign).bitcast(x.dtype)


def magnitude(x: UOp) -> UOp:
    return (bits_of(x) & (1 << x.dtype.bits - 1) - 1).bitcast(x.dtype)


def at_least(x: UOp, low: Operand) -> UOp:
    """Keeps a NaN in `x`, and unlike `MAX` is one instruction."""
    return (x < low).where(low, x)


def at_most(x: UOp, high: Operand) -> UOp:
    return (x > high).where(high, x)


def clamp(x: UOp, low: float, high: float) -> UOp:
    return at_most(at_least(x, low), high)


def any_lane(condition: UOp) -> UOp:
    if condition.dtype.lanes == 1:
        return condition
    return UOp(Ops.REDUCE_LANES, dtypes.bool_, (condition,), Ops.OR)
