"""uop's own functions for kernels, as plain Python runs them.

A compiled kernel does not call these: it builds the same meaning from `uop_kernel.library`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from uop import dtypes
from uop.errors import DTypeError
from uop.ir import Ops
from uop.ir.evaluate import fold

DIGITS = {32: 24, 64: 53}
"""The significant bits of a float, by its width."""


def parallel(*spans: int | range) -> Iterable[Any]:
    """Indices whose iterations may run in any order, one for each size or range."""
    ranges = [span if isinstance(span, range) else range(span) for span in spans]
    return ranges[0] if len(ranges) == 1 else itertools.product(*ranges)


def _update(function: Callable[[Any, Any], Any], array: Any, index: Any, value: Any) -> Any:
    old = array[index].copy()
    array[index] = function(old, value)
    return old


def atomic_add(array: Any, index: Any, value: Any, /) -> Any:
    """`array[index] += value` as one step. Gives the old element, as do all the atomics."""
    return _update(np.add, array, index, value)


def atomic_sub(array: Any, index: Any, value: Any, /) -> Any:
    """`array[index] -= value` as one step."""
    return _update(np.subtract, array, index, value)


def atomic_min(array: Any, index: Any, value: Any, /) -> Any:
    """Keep the smaller of `array[index]` and `value`, as one step."""
    return _update(np.minimum, array, index, value)


def atomic_max(array: Any, index: Any, value: Any, /) -> Any:
    """Keep the larger of `array[index]` and `value`, as one step."""
    return _update(np.maximum, array, index, value)


def atomic_and(array: Any, index: Any, value: Any, /) -> Any:
    """`array[index] &= value` as one step."""
    return _update(np.bitwise_and, array, index, value)


def atomic_or(array: Any, index: Any, value: Any, /) -> Any:
    """`array[index] |= value` as one step."""
    return _update(np.bitwise_or, array, index, value)


def atomic_xor(array: Any, index: Any, value: Any, /) -> Any:
    """`array[index] ^= value` as one step."""
    return _update(np.bitwise_xor, array, index, value)


def random_bits(key: int, counter: int) -> np.uint64:
    """64 random bits, which depend on the key and the counter alone: Threefry-2x32."""
    words = (int(word) % 2**64 for word in (counter, key))
    return np.uint64(fold(Ops.THREEFRY, dtypes.uint64, dtypes.uint64, words))


def random_uniform(key: int, counter: int, dtype: Any = float) -> Any:
    """A number from 0 up to but excluding 1."""
    kind = _float_type(dtype)
    digits = DIGITS[8 * np.dtype(kind).itemsize]
    return kind((int(random_bits(key, counter)) >> 64 - digits) * 2.0**-digits)


def random_normal(key: int, counter: int, dtype: Any = float) -> Any:
    """A number of mean 0 and variance 1."""
    high, low = divmod(int(random_bits(key, counter)), 2**32)
    radius = math.sqrt(-2 * math.log((high + 0.5) * 2.0**-32))
    return _float_type(dtype)(radius * math.cos(low * (math.tau * 2.0**-32)))


def _float_type(dtype: Any) -> Any:
    chosen = dtypes.as_dtype(dtype)
    if chosen not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"cannot draw numbers of {chosen}. Use np.float32 or np.float64.")
    return float if dtype is float else chosen.numpy.type
