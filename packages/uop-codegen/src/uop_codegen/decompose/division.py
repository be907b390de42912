"""Integer division by a constant, through multiplication.

Every case comes down to an unsigned quotient, whose multiplier is the smallest that is exact within
the dividend's bounds. A small one needs only the low half of a product, which vectors have.
"""

from __future__ import annotations

from uop import dtypes
from uop.ir import Ops, UOp


def floor_quotient(x: UOp, divisor: int) -> UOp:
    """`x // divisor`, for a divisor other than 0."""
    low, high = x.bounds
    if divisor > 0 and low >= 0:
        return _quotient(_unsigned(x), divisor, high).cast(x.dtype)
    # For a negative n, n // d is ~(~n // d), and ~n is not negative.
    if divisor > 0:
        n, largest = _unsigned(x), max(high, ~low)
        flip = _unsigned(x >> x.dtype.bits - 1)
    else:
        n, largest = -_unsigned(x), max(high - 1, -low)
        flip = -(x > 0).cast(n.dtype)
    return (_quotient(n ^ flip, abs(divisor), largest) ^ flip).cast(x.dtype)


def truncated_quotient(x: UOp, divisor: int) -> UOp:
    """`x / divisor` rounded toward zero, for a divisor other than 0."""
    low, high = x.bounds
    if low >= 0:
        quotient = _quotient(_unsigned(x), abs(divisor), high)
    else:
        sign = _unsigned(x >> x.dtype.bits - 1)
        size = (_unsigned(x) ^ sign) - sign
        quotient = (_quotient(size, abs(divisor), max(high, -low)) ^ sign) - sign
    return (quotient if divisor > 0 else -quotient).cast(x.dtype)


def left_over(x: UOp, quotient: UOp, divisor: int) -> UOp:
    """`x - quotient * divisor`. It is unsigned on the way, since an `index` must not wrap."""
    return (_unsigned(x) - _unsigned(quotient) * divisor).cast(x.dtype)


def _unsigned(x: UOp) -> UOp:
    return x.cast(dtypes.unsigned(x.dtype.bits))


def _multiplier(divisor: int, largest: int) -> tuple[int, int]:
    """The least `m` and `shift` for which `n * m >> shift` is sure to be `n // divisor`."""
    shift = divisor.bit_length()
    # m is 2^shift / divisor rounded up, and n times that excess must stay under 1 / divisor.
    while (-(1 << shift) % divisor) * largest >= 1 << shift:
        shift += 1
    return -(-(1 << shift) // divisor), shift


def _quotient(n: UOp, divisor: int, largest: int) -> UOp:
    """`n // divisor`, for an unsigned n of at most `largest`."""
    dtype, bits = n.dtype, n.dtype.bits
    if divisor > largest:
        return UOp.const(0, dtype)
    if divisor.bit_count() == 1:
        return n >> divisor.bit_length() - 1 if divisor > 1 else n
    m, shift = _multiplier(divisor, largest)
    one_word = bits == 64 and largest < 1 << 32
    if largest * m < 1 << bits:
        # Vector units multiply 32 by 32 bits far faster than 64 by 64, if they can see that it is.
        return (n & 0xFFFFFFFF if one_word and dtype.lanes > 1 else n) * m >> shift
    if one_word:
        n, bits = n.cast(dtypes.uint32), 32
    if shift < bits:
        m, shift = m << bits - shift, bits
    high = n.apply(Ops.MULHI, n, m % (1 << bits))
    if m >> bits:  # The multiplier's top bit did not fit: add n for it, halving to avoid overflow.
        high, shift = ((n - high) >> 1) + high, shift - 1
    return (high >> shift - bits if shift > bits else high).cast(dtype)
