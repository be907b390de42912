"""Kernels: branches, loops, exits, local arrays and what a kernel returns, against CPython."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest

import uop
from uop import dtypes
from uop.runtime.description import Description
from uop_conformance.comparisons import agree
from uop_conformance.samples import any_bits, counting, normal, whole


def test_a_serial_kernel_sorts_in_place() -> None:
    @uop.kernel
    def insertion_sort(a: Any) -> int:
        swaps = 0
        for i in range(1, len(a)):
            j = i
            while j > 0 and a[j - 1] > a[j]:
                a[j - 1], a[j] = a[j], a[j - 1]
                j, swaps = j - 1, swaps + 1
        return swaps

    for length in (0, 1, 57):
        agree(insertion_sort, normal(length))


def test_carried_values_change_places_all_at_once() -> None:
    def rotate(out: Any) -> None:
        for i in uop.parallel(len(out)):
            a, b, c = 1, 2, i
            for _ in range(i % 7):
                a, b, c = b, c, a
            out[i] = a * 1_000_000 + b * 1000 + c

    agree(rotate, np.zeros(301, np.int64))


def _first_factor(n: int) -> int:
    for k in range(2, n):
        if k * k > n:
            break
        if n % k:
            continue
        return k
    return n


def test_neighbouring_iterations_take_different_paths() -> None:
    def diverge(steps: Any, factors: Any) -> None:
        for i in uop.parallel(len(steps)):
            if i % 11 == 3:
                continue
            n = i + 1
            for step in range(60):
                if n == 1:
                    steps[i] = step
                    break
                n = 3 * n + 1 if n % 2 else n // 2
            else:
                factors[i] = _first_factor(i)

    agree(diverge, np.full(1001, -1, np.int16), np.zeros(1001, np.int32))


def test_each_iteration_has_its_own_local_arrays() -> None:
    def modes(rows: Any, out: Any) -> None:
        for i in uop.parallel(len(rows)):
            counts = np.zeros(40, np.int32)
            reverse = np.empty(rows.shape[1], np.int32)  # Its size is known only at run time.
            for j in range(rows.shape[1]):
                counts[rows[i, j]] += 1
                reverse[-1 - j] = j
            best = 0
            for k in range(40):
                best = k if counts[k] > counts[best] else best
            out[i] = best * 1000 + reverse[i % rows.shape[1]]

    agree(modes, whole(301, 67, dtype=dtypes.uint8, limit=39), np.zeros(301, np.int64))


def test_small_vectors_and_matrices_are_values() -> None:
    def transform(points: Any, matrices: Any) -> None:
        for p in uop.parallel(len(points)):
            points[p] = matrices[p] @ points[p] + np.cross(points[p], matrices[p][0])

    agree(transform, whole(301, 3), whole(301, 3, 3))


def test_a_kernel_returns_arrays_that_it_made() -> None:
    def table(n: int) -> Any:
        products = np.empty((n, n + 6), np.int16)
        for i, j in uop.parallel(n, n + 6):
            products[i, j] = i * j
        return products, np.array([n, -n]), products[n - 1, 5]

    agree(table, 33)


def test_a_number_of_each_dtype_goes_in_and_comes_back(description: Description) -> None:
    @uop.kernel
    def echo(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
        return a, b, c, d, e, f

    held = [x for x in (*dtypes.INTEGERS, *dtypes.FLOATS) if x in description.dtypes]
    numbers = [any_bits(1, dtype, seed=3)[0] for dtype in (held * 2)[:12]]
    for some in (numbers[:6], numbers[6:]):
        assert echo(*some) == tuple(number.item() for number in some)


def test_print_keeps_its_order(capsys: pytest.CaptureFixture[str]) -> None:
    @uop.kernel
    def show(a: Any) -> None:
        for i in range(len(a)):
            print(i, a[i])

    show(np.array([5, -6], np.int32))
    assert capsys.readouterr().out == "0 5\n1 -6\n"


def test_a_kernel_joins_a_lazy_graph_of_tensors() -> None:
    @uop.kernel
    def running_max(a: Any) -> Any:
        for i in range(1, len(a)):
            a[i] = max(a[i], a[i - 1])
        return a[-1]

    array = counting(301, dtype=np.int32) * 37 % 101
    x = uop.asarray(array) * 2
    before, largest = x + 1, running_max(x)
    assert (x - largest).tolist() == (np.maximum.accumulate(array * 2) - 200).tolist()
    assert before.tolist() == (array * 2 + 1).tolist()
