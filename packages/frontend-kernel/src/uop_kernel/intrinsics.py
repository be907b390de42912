"""uop's own functions for kernels, as plain Python runs them.

A compiled kernel does not call these: it builds the same meaning from `uop_kernel.library`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


def parallel(*spans: int | range) -> Iterable[Any]:
    """Indices whose iterations may run in any order: one for each span, which is a size or a range."""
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
    return _update(np.subtract, array, index, value)


def atomic_min(array: Any, index: Any, value: Any, /) -> Any:
    return _update(np.minimum, array, index, value)


def atomic_max(array: Any, index: Any, value: Any, /) -> Any:
    return _update(np.maximum, array, index, value)


def atomic_and(array: Any, index: Any, value: Any, /) -> Any:
    return _update(np.bitwise_and, array, index, value)


def atomic_or(array: Any, index: Any, value: Any, /) -> Any:
    return _update(np.bitwise_or, array, index, value)


def atomic_xor(array: Any, index: Any, value: Any, /) -> Any:
    return _update(np.bitwise_xor, array, index, value)
