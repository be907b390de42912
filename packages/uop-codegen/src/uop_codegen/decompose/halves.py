"""Conversions between the half types and float32, by integer ops. Each rounds once, to even."""

from __future__ import annotations

from uop.dtypes import DType, bfloat16, float16, float32, uint16, uint32
from uop.ir import UOp
from uop_codegen.decompose.floats import bits_of, magnitude

_DROPPED = 13
"""Bits of fraction that float32 has and float16 lacks."""
_REBIAS = (127 - 15) << 23
_LEAST_NORMAL = 2.0**-14


def widen(x: UOp) -> UOp:
    """A half as a float32."""
    bits = bits_of(x).cast(uint32)
    if x.dtype.scalar is bfloat16:
        return (bits << 16).bitcast(float32)
    unsigned = bits & 0x7FFF
    normal = (unsigned << _DROPPED) + _REBIAS
    # A subnormal is given a leading one, which is then subtracted.
    subnormal = bits_of((normal + (1 << 23)).bitcast(float32) - _LEAST_NORMAL)
    wide = (unsigned < 0x0400).where(subnormal, (unsigned < 0x7C00).where(normal, normal + _REBIAS))
    return (wide | (bits & 0x8000) << 16).bitcast(float32)


def narrow(x: UOp, half: DType) -> UOp:
    """A float32 as a half."""
    bits = bits_of(x)
    if half.scalar is bfloat16:
        short = x.ne(x).where(bits >> 16 | 0x0040, _shift_rounding(bits, 16))
        return short.cast(uint16).bitcast(bfloat16)
    a = magnitude(x)
    # The last place of 0.5 is the least subnormal of float16, so the addition does the rounding.
    subnormal = bits_of(a + 0.5) - 0x3F000000
    short = (a < _LEAST_NORMAL).where(subnormal, _shift_rounding(bits_of(a) - _REBIAS, _DROPPED))
    short = (a < 65536.0).where(short, x.ne(x).where(UOp.const(0x7E00, bits.dtype), 0x7C00))
    return (short | bits >> 16 & 0x8000).cast(uint16).bitcast(float16)


def _shift_rounding(bits: UOp, count: int) -> UOp:
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count


def to_float32_for(x: UOp, half: DType) -> UOp:
    """A float32 that rounds to the same half as `x` does, for any `x` but a half.

    Where float32 cannot hold `x`, this is the neighbour whose last bit is set. That is never a tie
    between two halves, so the second rounding goes the way that a single one would.
    """
    nearest = x.cast(float32)
    # An integer that float32 has to round is far beyond the range of float16.
    if x.dtype.bits < 32 or nearest is x or (x.dtype.is_integer and half.scalar is float16):
        return nearest
    back = nearest.cast(x.dtype)
    overshot = (x < 0).where(back < x, back > x)
    toward_zero = bits_of(nearest) - overshot.cast(uint32)
    return (toward_zero | back.ne(x).cast(uint32)).bitcast(float32)
