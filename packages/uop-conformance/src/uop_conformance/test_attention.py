"""Attention, which a device may fuse and whose softmax it may compute online."""

from __future__ import annotations

import math

import numpy as np
import pytest

import uop.nn.functional as F
from uop import Tensor, dtypes
from uop.dtypes import DType
from uop_conformance.comparisons import Results, close_to_interp
from uop_conformance.samples import normal


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "depth", "is_causal"),
    [
        (dtypes.float32, 128, 128, 64, True),
        (dtypes.float32, 67, 149, 24, False),
        (dtypes.float32, 1, 517, 64, False),
        (dtypes.float16, 77, 77, 32, True),
        (dtypes.bfloat16, 64, 128, 64, False),
    ],
    ids=str,
)
def test_attention_is_the_plain_formula(
    dtype: DType, queries: int, keys: int, depth: int, is_causal: bool
) -> None:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Results:
        return {"attention": F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)}

    lengths = enumerate((queries, keys, keys))
    arrays = [normal(1, 2, length, depth, dtype=dtype, seed=seed) for seed, length in lengths]
    close_to_interp(attend, *arrays, ulps=2 if dtype.is_half else 32)


def test_scores_that_are_huge_or_masked_give_no_nan() -> None:
    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Results:
        return {"attention": F.scaled_dot_product_attention(q, k, v, mask)}

    # Each query has a few keys left, which start at a different place and score far above 88.
    distance = np.arange(301) - 4 * np.arange(70)[:, None]
    mask = np.where((distance >= 0) & (distance < 20), 200, -math.inf).astype(np.float32)
    q, k, v = normal(70, 16), normal(301, 16), normal(301, 16, seed=1)
    close_to_interp(attend, q, k, v, mask, ulps=512)
