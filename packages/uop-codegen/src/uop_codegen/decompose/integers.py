"""Integer ops that few devices have: the high half of a product, and Threefry."""

from __future__ import annotations

from uop import dtypes
from uop.dtypes import uint32, uint64
from uop.ir import UOp

_LOW_WORD = 0xFFFFFFFF

# From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def multiply_high(a: UOp, b: UOp) -> UOp:
    dtype = a.dtype
    if dtype.bits < 64:
        wide = (dtypes.signed if dtype.is_signed else dtypes.unsigned)(2 * dtype.bits)
        return (a.cast(wide) * b.cast(wide) >> dtype.bits).cast(dtype)
    x, y = a.cast(uint64), b.cast(uint64)
    x0, x1, y0, y1 = x & _LOW_WORD, x >> 32, y & _LOW_WORD, y >> 32
    middle = x1 * y0 + (x0 * y0 >> 32)
    high = x1 * y1 + (middle >> 32) + ((x0 * y1 + (middle & _LOW_WORD)) >> 32)
    if dtype.is_signed:  # Read as unsigned, a negative factor was 2^64 too large.
        high = high - (a < 0).where(y, 0) - (b < 0).where(x, 0)
    return high.cast(dtype)


def threefry(counter: UOp, key: UOp) -> UOp:
    """Threefry-2x32 with 20 rounds."""
    k0, k1 = _words(key)
    keys = (k0, k1, k0 ^ k1 ^ _KEY_PARITY)
    x0, x1 = _words(counter)
    x0, x1 = x0 + k0, x1 + k1
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return x0.cast(uint64) | x1.cast(uint64) << 32


def _words(x: UOp) -> tuple[UOp, UOp]:
    return x.cast(uint32), (x >> 32).cast(uint32)
