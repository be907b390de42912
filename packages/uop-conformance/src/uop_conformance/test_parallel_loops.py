"""Kernels: parallel loops, their reductions, and several of them among serial code."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import uop
from uop import dtypes
from uop_conformance.comparisons import agree
from uop_conformance.samples import any_bits, counting, normal, whole


def test_each_point_of_a_grid_is_visited_once() -> None:
    @uop.kernel
    def visit(a: Any) -> None:
        for i, j, k in uop.parallel(
            a.shape[0], range(1, a.shape[1], 2), range(a.shape[2] - 1, 0, -1)
        ):
            a[i, j, k] = a[i, j, k] * 2 + i - j * k

    for shape in ((7, 23, 67), (0, 9, 9), (301, 5, 5)):
        agree(visit, counting(*shape, dtype=np.int32))


def test_every_kind_of_reduction_in_one_loop() -> None:
    @uop.kernel
    def reduce(x: Any, bits: Any) -> Any:
        total, least, most, product = np.float32(5), math.inf, np.int8(-128), np.uint32(3)
        parity, common, wide, seen = np.uint32(0), np.uint32(2**32 - 1), 0, False
        pair = np.zeros(2, np.float32)
        for i in uop.parallel(len(x)):
            total += x[i]
            least = min(least, x[i] + i % 5)
            most = max(most, np.int8(x[i]) - 9)
            product *= bits[i] | 1
            parity ^= bits[i]
            common &= bits[i] | 0xF0F0
            wide += i * 2**30
            seen = seen or i == 17_000
            pair += np.array([x[i], -x[i]])
        return total, least, most, product, parity, common, wide, seen, pair

    for length in (0, 1, 67, 20_011):
        arguments = whole(length), any_bits(length, dtypes.uint32)
        np.testing.assert_equal(reduce(*arguments), agree(reduce, *arguments))


def test_a_parallel_loop_may_hold_another() -> None:
    @uop.kernel
    def centre(a: Any) -> None:
        for i in uop.parallel(len(a)):
            total = np.float32(0)
            for j in uop.parallel(a.shape[1]):
                total += a[i, j]
            for j in uop.parallel(a.shape[1]):
                a[i, j] -= total

    for shape in ((67, 131), (2, 3001)):
        agree(centre, whole(*shape))


def test_values_and_memory_pass_between_loops() -> None:
    def stages(a: Any) -> Any:
        n, first = len(a), a[0]
        scratch, largest = np.empty(n, np.int32), np.int32(0)
        for i in uop.parallel(n):
            scratch[i] = a[i] + first
            largest = max(largest, a[i])
        scratch[0] = -1
        count = int(largest) * 7  # The next loop's length depends on data.
        for i in uop.parallel(count):
            a[i] = scratch[count - 1 - i] * largest
        return first, a[count - 1]

    agree(stages, whole(5003, dtype=dtypes.int32, limit=500))


def test_a_serial_loop_repeats_parallel_loops() -> None:
    @uop.kernel
    def diffuse(a: Any, b: Any, steps: int) -> None:
        for step in range(steps):
            for i in uop.parallel(range(1, len(a) - 1)):
                b[i] = a[i - 1] + a[i + 1] - step
            if step % 2 == 0:
                for i in uop.parallel(len(a)):
                    a[i] = b[-1 - i] % 1000

    for steps in (0, 5):
        agree(diffuse, counting(1001, dtype=np.int32), np.zeros(1001, np.int32), steps)


def test_data_decides_how_often_a_parallel_loop_runs() -> None:
    @uop.kernel
    def halve(a: Any, limit: int) -> int:
        rounds = 0
        while a[0] >= 0:
            largest = np.float32(0)
            for i in uop.parallel(len(a)):
                a[i] = a[i] / 2
                largest = max(largest, a[i])
            rounds += 1
            if largest < 1:
                break
            if rounds == limit:
                return -1
        return rounds

    array = np.abs(normal(1001)) * 100
    assert [agree(halve, *each) for each in ((array, 3), (-array, 3))] == [-1, 0]
    assert agree(halve, array, 99) > 3


def test_a_loop_draws_the_same_random_bits_in_any_order() -> None:
    def draw(out: Any, seed: int) -> None:
        for i in uop.parallel(len(out)):
            out[i] = uop.random_bits(seed, i)

    agree(draw, np.zeros(131, np.uint64), 2**40 + 5)
