"""Reductions along rows, along columns and of everything, short and long, on every dtype."""

from __future__ import annotations

import math

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from uop import Tensor, dtypes
from uop.dtypes import DType
from uop_conformance.comparisons import Results, close_to_interp, same_as_interp
from uop_conformance.samples import normal, special, whole


@pytest.mark.parametrize("dtype", dtypes.TENSOR_DTYPES, ids=str)
def test_each_reduction_of_each_dtype(dtype: DType) -> None:
    def reduce(x: Tensor, edges: Tensor) -> Results:
        results = {"sum": x.sum(axis=1), "prod": x[:, :4].prod(axis=1)}
        for name in ("max", "min", "argmax", "any", "all"):
            results[name] = getattr(uop, name)(edges, axis=1)
        return results

    # Each row has one special value in a sea of another, at a different place.
    values = special(dtype)
    edges = np.resize(values, 53)[:, None].repeat(301, axis=1)
    edges[np.arange(53), np.arange(53) * 17 % 301] = np.resize(np.roll(values, 3), 53)
    same_as_interp(reduce, whole(53, 301, dtype=dtype), edges)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((300_007,), None),
        ((3, 70_001), 1),
        ((70_001, 3), 0),
        ((1031, 517), 0),
        ((517, 1031), 1),
        ((20_011, 5), 1),
        ((13, 37, 11, 19), (1, 3)),
        ((13, 37, 41), (0, 2)),
        ((5, 0), 1),
    ],
    ids=str,
)
def test_each_layout_counts_every_element_once(
    shape: tuple[int, ...], axis: int | tuple[int, ...] | None
) -> None:
    def reduce(x: Tensor, y: Tensor) -> Results:
        return {"sum": x.sum(axis=axis)} | ({"max": y.max(axis=axis)} if x.size else {})

    same_as_interp(reduce, whole(*shape), normal(*shape) - 10)


def test_a_long_reduction_sees_one_nan_and_the_first_of_equal_maxima() -> None:
    x = whole(2, 100_003)
    x[0, 77_777] = math.nan
    same_as_interp(lambda x: {"max": x.max(axis=1), "argmax": x.argmax(axis=1)}, x)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(dtypes.float32, (67, 771)), (dtypes.float32, (2, 50_021)), (dtypes.float16, (301, 33))],
    ids=str,
)
def test_a_reduction_feeds_back_into_its_rows(dtype: DType, shape: tuple[int, int]) -> None:
    def normalise(x: Tensor) -> Results:
        return {"softmax": F.softmax(x, dim=-1), "layer_norm": F.layer_norm(x, x.shape[-1:])}

    close_to_interp(normalise, normal(*shape, dtype=dtype), ulps=2 if dtype.is_half else 16)


def test_a_reduction_feeds_back_into_its_columns() -> None:
    close_to_interp(lambda x: {"scores": (x - x.mean(axis=0)) / x.std(axis=0)}, normal(263, 131))
