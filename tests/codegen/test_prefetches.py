"""Accesses that jump fetch ahead, and long streams are left to the machine."""

import numpy as np
import pytest

import uop

pytestmark = pytest.mark.usefixtures("exact_sizes")


def prefetches(function, array):
    with uop.profile() as profile:
        np.testing.assert_array_equal(function(uop.asarray(array)).numpy(), function(array))
    return any("llvm.prefetch" in launch.source for launch in profile.launches)


def numbered(rows, columns):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


def test_a_large_transpose_fetches_ahead():
    assert prefetches(lambda x: x.T.copy(), numbered(1500, 1300))


def test_a_small_transpose_and_a_long_stream_do_not():
    assert not prefetches(lambda x: x.T.copy(), numbered(70, 90))
    assert not prefetches(lambda x: x + 1, numbered(1500, 1300))
