"""Gathers and scatters by tensors of positions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

import uop
from uop import Tensor, dtypes
from uop.dtypes import DType
from uop_conformance.comparisons import Results, same_as_interp
from uop_conformance.samples import counting, whole


def positions(size: int, *shape: int) -> NDArray[Any]:
    """They repeat, and half of them count from the end."""
    return np.random.default_rng(size).integers(-size, size, shape)


def test_gathers_read_elements_of_every_width() -> None:
    def gather(at: Tensor, *tables: Tensor) -> Results:
        return {table.dtype.name: table[at] for table in tables}

    widths = (dtypes.bool_, dtypes.int8, dtypes.float16, dtypes.float32, dtypes.uint64)
    tables = [whole(301, dtype=dtype, limit=100) for dtype in widths]
    same_as_interp(gather, positions(301, 1001), *tables)


def test_gathers_take_rows_columns_and_pairs() -> None:
    def gather(x: Tensor, some: Tensor, each: Tensor) -> Results:
        return {
            "rows": x[some],
            "columns": x[:, some],
            "pairs": x[each, each.mT],
            "along": uop.take_along_axis(x, each, axis=1),
        }

    same_as_interp(gather, counting(67, 67), positions(67, 67), positions(67, 67, 67))


@pytest.mark.parametrize("row", [(), (37,)], ids=["elements", "rows"])
def test_the_last_of_repeated_writes_wins(row: tuple[int, ...]) -> None:
    def scatter(x: Tensor, at: Tensor, values: Tensor) -> Results:
        x[at] = values
        return {"written": x}

    same_as_interp(scatter, whole(301, *row), positions(301, 1001), counting(1001, *row))


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float16], ids=str)
def test_the_gradient_of_a_gather_adds_up_repeated_rows(dtype: DType) -> None:
    def scatter_add(table: Tensor, at: Tensor, weights: Tensor) -> Results:
        return {"gradient": uop.grad(lambda x: (x[at] * weights).sum())(table)}

    table, weights = whole(29, 37, dtype=dtype), whole(501, 37, dtype=dtype)
    same_as_interp(scatter_add, table, positions(29, 501), weights)


@pytest.mark.parametrize("bad", [301, -302, 2**40])
def test_a_position_out_of_range_raises_and_the_device_goes_on(bad: int) -> None:
    x, at = counting(301), positions(301, 1001)
    spoiled = at.copy()
    spoiled[777] = bad
    with pytest.raises(IndexError):
        uop.asarray(x)[uop.asarray(spoiled)].numpy()
    written = uop.asarray(x)
    written[uop.asarray(spoiled)] = uop.asarray(counting(1001))
    with pytest.raises(IndexError):
        written.numpy()
    np.testing.assert_array_equal(uop.asarray(x)[uop.asarray(at)].numpy(), x[at])
