"""Running sums along each axis."""

from __future__ import annotations

import pytest

import uop
from uop import dtypes
from uop.dtypes import DType
from uop_conformance.comparisons import same_as_interp
from uop_conformance.samples import whole


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [
        (dtypes.float32, (20_011,), 0),
        (dtypes.int32, (67, 301), 1),
        (dtypes.float32, (301, 67), 0),
        (dtypes.float16, (5, 37, 9), 1),
        (dtypes.bool_, (3, 1025), 1),
    ],
    ids=str,
)
def test_each_running_sum_is_exact(dtype: DType, shape: tuple[int, ...], axis: int) -> None:
    same_as_interp(lambda x: {"sums": uop.cumsum(x, axis=axis)}, whole(*shape, dtype=dtype))


def test_a_scan_fuses_with_what_is_before_and_after_it() -> None:
    same_as_interp(lambda x: {"sums": uop.cumsum(x[:, ::-1] * 2, axis=1) - x}, whole(9, 131))
