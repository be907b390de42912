"""Kernels: a failed check raises with its line, touches no memory, and ends the loops around it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest

import uop
from uop_conformance.samples import counting


@uop.kernel
def permute(target: Any, source: Any, to: Any, origin: Any) -> None:
    for i in uop.parallel(len(to)):
        value = source[origin[i]]
        target[to[i]] = value


@pytest.mark.parametrize("bad", [5003, -5004, 2**40])
def test_an_index_out_of_range_names_its_line_and_the_next_call_works(bad: int) -> None:
    whole, source, good = np.zeros(5005, np.float32), counting(5003), np.arange(5003)
    spoiled = np.where(good == 4321, bad, good)
    with pytest.raises(IndexError, match=r"source\[origin\[i\]\]"):
        permute(whole[1:-1], source, good, spoiled)
    with pytest.raises(IndexError, match=r"target\[to\[i\]\]"):
        permute(whole[1:-1], source, spoiled, good)
    permute(whole[1:-1], source, good, -1 - good)
    np.testing.assert_array_equal(whole, [0, *source[::-1], 0])


def test_a_fault_in_a_lazy_call_is_raised_by_each_read() -> None:
    target, at = uop.zeros(5003), uop.asarray(np.arange(5003) + 1)
    permute(target, uop.asarray(counting(5003)), at, at)
    for _ in range(2):
        with pytest.raises(IndexError):
            target.numpy()


def test_a_search_that_runs_off_the_end_stops() -> None:
    @uop.kernel
    def distances(a: Any, out: Any) -> None:
        for i in uop.parallel(len(a)):
            j = i
            while a[j] != 1:
                j += 1
            out[i] = j - i

    a, out = np.zeros(301, np.int32), np.zeros(301, np.int32)
    a[100] = 1
    with pytest.raises(IndexError):
        distances(a, out)


def test_a_fault_ends_the_serial_loop_around_it_and_skips_later_loops() -> None:
    @uop.kernel
    def endless(a: Any, at: Any) -> None:
        shift = 0
        while a[0] == 0:
            total = 0
            for i in uop.parallel(len(at)):
                total += a[at[i] + shift]
            shift += 1 + total
        for i in uop.parallel(len(at)):
            assert at[i] < 0, "a later loop ran"

    with pytest.raises(IndexError):
        endless(np.zeros(305, np.int64), np.arange(301))


def test_assert_and_raise_keep_their_types_and_messages() -> None:
    @uop.kernel
    def validate(a: Any, limit: int) -> None:
        assert limit > 0, "the limit must be positive"
        for i in uop.parallel(len(a)):
            if a[i] > limit:
                raise OverflowError("too large")

    validate(counting(1001), 1000)
    with pytest.raises(AssertionError, match="must be positive"):
        validate(counting(1001), 0)
    with pytest.raises(OverflowError, match="too large"):
        validate(counting(1001), 999)
