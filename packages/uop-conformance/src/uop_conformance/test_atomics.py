"""Kernels: atomics of every op and width, with many iterations on each element.

Neighbouring elements are updated at once, which shows a narrow atomic that writes a whole word.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pytest

import uop
from uop import dtypes
from uop.dtypes import DType
from uop_conformance.samples import any_bits, counting, whole

COUNT, BINS = 30_011, 7
AT = np.random.default_rng(0).integers(0, BINS, COUNT)


def combined(ufunc: np.ufunc, start: Any, values: Any) -> Any:
    result = start.copy()
    with np.errstate(all="ignore"):
        ufunc.at(result, AT, values)
    return result


@uop.kernel
def on_integers(rows: Any, at: Any, values: Any, masks: Any) -> None:
    for i in uop.parallel(len(at)):
        rows[0, at[i]] += values[i]
        rows[1, at[i]] *= values[i] | 1
        uop.atomic_min(rows, (2, at[i]), values[i])
        uop.atomic_max(rows, (3, at[i]), values[i])
        rows[4, at[i]] ^= values[i]
        rows[5, at[i]] |= masks[i]
        rows[6, at[i]] &= ~masks[i]


@pytest.mark.parametrize("dtype", dtypes.INTEGERS, ids=str)
def test_no_update_of_an_integer_is_lost(dtype: DType) -> None:
    rows, values = any_bits(7 * BINS, dtype, 1).reshape(7, BINS).copy(), any_bits(COUNT, dtype)
    masks = values * (counting(COUNT) % 2500 == 0)
    ufuncs: list[np.ufunc] = [np.add, np.multiply, np.minimum, np.maximum]
    ufuncs += [np.bitwise_xor, np.bitwise_or, np.bitwise_and]
    operands = [values, values | 1, values, values, values, masks, ~masks]
    expected = list(map(combined, ufuncs, rows, operands))
    on_integers(rows, AT, values, masks)
    np.testing.assert_array_equal(rows, expected)


@uop.kernel
def on_floats(rows: Any, at: Any, values: Any, rare: Any) -> None:
    for i in uop.parallel(len(at)):
        rows[0, at[i]] += rare[i]
        rows[1, at[i]] *= 1 - 2 * rare[i]
        uop.atomic_min(rows, (2, at[i]), values[i])
        uop.atomic_max(rows, (3, at[i]), values[i])


@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
def test_no_update_of_a_float_is_lost_and_nan_wins(dtype: DType) -> None:
    rows = np.full((4, BINS), -50, dtype.numpy)
    values = (whole(COUNT, limit=40) - 5 * AT).astype(dtype.numpy)
    values[COUNT // 2] = math.nan
    rare = (counting(COUNT) % 29 == 0).astype(dtype.numpy)  # The sums fit in 8 bits.
    ufuncs: list[np.ufunc] = [np.add, np.multiply, np.minimum, np.maximum]
    operands = [x.astype(np.float64) for x in (rare, 1 - 2 * rare, values, values)]
    expected = list(map(combined, ufuncs, rows.astype(np.float64), operands))
    on_floats(rows, AT, values, rare)
    np.testing.assert_array_equal(rows.astype(np.float64), expected)


def test_each_iteration_gets_another_old_value() -> None:
    @uop.kernel
    def draw_tickets(narrow: Any, wide: Any, real: Any, tickets: Any) -> None:
        for i in uop.parallel(tickets.shape[1]):
            tickets[0, i] = uop.atomic_add(narrow, 1, 1)
            tickets[1, i] = -uop.atomic_sub(wide, 1, 1)
            tickets[2, i] = uop.atomic_add(real, 1, 1)

    counters = [np.zeros(3, dtype) for dtype in (np.uint16, np.int64, np.float32)]
    tickets = np.zeros((3, COUNT), np.int32)
    draw_tickets(*counters, tickets)
    np.testing.assert_array_equal(np.sort(tickets), [np.arange(COUNT)] * 3)
    np.testing.assert_array_equal(np.abs(counters), [[0, COUNT, 0]] * 3)


def test_flags_are_set_from_many_iterations() -> None:
    @uop.kernel
    def mark(flags: Any, at: Any) -> None:
        for i in uop.parallel(len(at)):
            flags[at[i]] ^= i % 3 == 0

    flags = np.zeros(BINS, bool)
    expected = combined(np.logical_xor, flags, np.arange(COUNT) % 3 == 0)
    mark(flags, AT)
    np.testing.assert_array_equal(flags, expected)
