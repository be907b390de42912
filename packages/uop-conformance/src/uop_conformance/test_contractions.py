"""Sums of products, large enough to be tiled, of sizes that no tile divides.

The operands are small whole numbers, so the results are exact in any order.
"""

from __future__ import annotations

import math

import numpy as np
import pytest

import uop
from uop import Tensor, dtypes
from uop.dtypes import DType
from uop_conformance.comparisons import Results, assert_same, close_to_interp, same_as_interp
from uop_conformance.samples import normal, whole


def product(a: Tensor, b: Tensor) -> Results:
    return {"product": a @ b}


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(128, 128, 128), (131, 97, 149), (1, 517, 263), (263, 517, 1), (3, 301, 259), (17, 4099, 19)],
)
def test_a_matmul_of_each_shape(m: int, k: int, n: int) -> None:
    same_as_interp(product, whole(m, k), whole(k, n, seed=1))


@pytest.mark.parametrize(
    ("dtype", "m", "k", "n"),
    [
        (dtypes.float16, 128, 64, 128),
        (dtypes.float16, 67, 83, 133),
        (dtypes.bfloat16, 128, 64, 128),
        (dtypes.bfloat16, 133, 83, 67),
        (dtypes.float64, 67, 83, 71),
        (dtypes.int32, 67, 83, 71),
        (dtypes.int8, 67, 83, 71),
    ],
    ids=str,
)
def test_a_matmul_of_each_dtype(dtype: DType, m: int, k: int, n: int) -> None:
    same_as_interp(product, whole(m, k, dtype=dtype), whole(k, n, dtype=dtype, seed=1))


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_halves_accumulate_in_float32(dtype: DType) -> None:
    a, b = np.ones((32, 4096), dtype.numpy), np.ones((4096, 32), dtype.numpy)
    assert_same(uop.asarray(a) @ uop.asarray(b), np.full((32, 32), 4096, dtype.numpy))


def test_float32_keeps_all_its_digits() -> None:
    close_to_interp(product, normal(128, 128), normal(128, 128, seed=1))


def test_fast_math_may_round_the_operands_but_not_whole_numbers() -> None:
    with uop.options(math="fast"):
        same_as_interp(product, whole(96, 72), whole(72, 136, seed=1))


def test_a_nan_or_an_infinity_reaches_only_its_own_row_or_column() -> None:
    a, b = whole(131, 97), whole(97, 149, seed=1)
    a[130, 96], a[64, 0], b[96, 148], b[0, 0] = math.nan, math.inf, math.inf, math.nan
    same_as_interp(product, a, b)


def test_operands_may_be_transposed() -> None:
    def products(a: Tensor, b: Tensor) -> Results:
        return {"left": a.mT @ a[:, :67], "right": b @ b[:71].mT}

    same_as_interp(products, whole(83, 131), whole(101, 97))


def test_batches_broadcast() -> None:
    same_as_interp(product, whole(2, 3, 37, 41), whole(3, 41, 67))


def test_producers_and_consumers_fuse_with_the_tiles() -> None:
    def layer(x: Tensor, weight: Tensor, bias: Tensor) -> Results:
        return {"layer": uop.maximum((x * 2 + 1) @ abs(weight).mT + bias, 0) - x[:, :1]}

    same_as_interp(layer, whole(101, 83), whole(139, 83), whole(139))


def test_a_convolution_reads_its_padding_as_zeros() -> None:
    def convolve(image: Tensor, filters: Tensor) -> Results:
        padded = uop.pad(image, ((0, 0), (1, 1), (1, 1)))
        windows = [padded[:, i : i + 19, j : j + 23] for i in range(3) for j in range(3)]
        return {"maps": filters @ uop.stack(windows, axis=1).reshape(5 * 9, 19 * 23)}

    same_as_interp(convolve, whole(5, 19, 23), whole(33, 5 * 9))
