"""Inputs for the tests. Each is the same on every run."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from uop.dtypes import DType, float32

finfo: Callable[[DTypeLike], Any] = ml_dtypes.finfo
"""As NumPy's, and it knows bfloat16."""


def counting(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    return np.arange(math.prod(shape)).astype(dtype).reshape(shape)


def whole(*shape: int, dtype: DType = float32, limit: int = 3, seed: int = 0) -> NDArray[Any]:
    """Small whole numbers. Their sums are exact in any order, so one wrong element shows."""
    low = 0 if dtype.min == 0 else -limit
    high = 1 if dtype.is_bool else limit
    numbers = np.random.default_rng([seed, *shape]).integers(low, high, shape, endpoint=True)
    return numbers.astype(dtype.numpy)


def normal(*shape: int, dtype: DType = float32, seed: int = 0) -> NDArray[Any]:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype.numpy)


def special(dtype: DType) -> NDArray[Any]:
    """The values at which an op, or a cast to any other dtype, changes its behaviour."""
    if dtype.is_bool:
        return np.array([False, True])
    if not dtype.is_float:
        sizes = [0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, 100, 257, 2049, 2**24 + 1, 2**53 + 1]
        sizes += [2**32, 2**60 + 2**36 + 1, int(dtype.max) - 1, int(dtype.max), -int(dtype.min)]
        numbers = {sign * size for size in sizes for sign in (1, -1)}
        return np.array(sorted(n for n in numbers if dtype.min <= n <= dtype.max), dtype.numpy)
    info = finfo(dtype.numpy)
    limits = [info.smallest_subnormal, info.tiny, 1 + float(info.eps), info.max, math.inf]
    ties = [0.5, 1.5, 2.5, 1 + 2**-8, 1 + 2**-11 + 2**-30, 2.0**info.nmant - 0.5, 65520]
    values = [0.0, 0.1, 1.0, 3.0, 88.7, 128.0, 256.0, 2.0**31, 2.0**32, 2.0**63, 2.0**64]
    signed = [sign * float(x) for x in (*values, *ties, *limits) for sign in (1, -1)]
    with np.errstate(over="ignore"):
        return np.array([*signed, math.nan]).astype(dtype.numpy)


def any_bits(count: int, dtype: DType, seed: int = 0) -> NDArray[Any]:
    if dtype.is_bool:
        return whole(count, dtype=dtype, seed=seed)
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype.numpy)


def operands(dtype: DType, count: int = 3072) -> tuple[NDArray[Any], NDArray[Any]]:
    """Every pair of special values, then pairs of ordinary numbers, then of random bits."""

    def column(grid: NDArray[Any], seed: int) -> NDArray[Any]:
        numbers = (
            normal(300, dtype=dtype, seed=seed)
            if dtype.is_float
            else whole(300, dtype=dtype, limit=99, seed=seed)
        )
        return np.concatenate([grid.ravel(), numbers, any_bits(count, dtype, seed)])[:count]

    left, right = np.meshgrid(special(dtype), special(dtype))
    return column(left, 1), column(right, 2)
