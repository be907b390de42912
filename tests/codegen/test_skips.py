"""A loop is skipped only where its test can be made first. Python gives the expected values."""

import numpy as np
import pytest

import uop

Integers = uop.Array[uop.int64, 1]


def discarded_loop_in_a_discarded_loop(a: Integers, out: Integers):
    for i in range(len(out)):
        outer = 0
        for j in range(len(a)):
            inner = 1
            for k in range(len(a)):
                inner = (inner * 3 + a[k] + j + i) % 1001
            outer = (outer * 3 + (inner if a[j] > 2 else 7)) % 1001
        out[i] = outer if i % 3 == 1 else -1


def selected_by_a_later_write(a: Integers, out: Integers):
    for i in range(len(out)):
        digest = 1
        for k in range(len(a)):
            digest = (digest * 3 + a[k]) % 1001
        a[i] = i % 5
        out[i] = digest if a[len(out) - 1 - i] > 2 else -1


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize(
    "function", [discarded_loop_in_a_discarded_loop, selected_by_a_later_write]
)
def test_a_selection_that_cannot_be_known_first_changes_nothing(function, checks):
    expected = np.stack([np.random.default_rng(0).integers(0, 5, 20), np.zeros(20, np.int64)])
    actual = expected.copy()
    function(*expected)
    uop.kernel(boundscheck=checks, wraparound=checks)(function)(*actual)
    np.testing.assert_array_equal(actual, expected)
