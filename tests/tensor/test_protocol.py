"""How another frontend reads, writes and returns tensors."""

import numpy as np
import pytest

import uop
from uop.runtime.arrays import is_lazy_array

pytestmark = pytest.mark.usefixtures("device")


def test_a_graph_is_wrapped_or_written_through_a_view():
    x = uop.asarray([1.0, 2.0, 3.0])
    assert is_lazy_array(x) and not is_lazy_array(np.ones(1))
    doubled, tail = x.__uop_wrap__(x.uop * 2.0), x[1:]
    tail.__uop_assign__(tail.uop + 10.0)
    assert (doubled.tolist(), x.tolist()) == ([2, 4, 6], [1, 12, 13])


def test_a_commit_reads_shared_memory_before_it_returns(staged):
    def add(x, y):
        return x.__uop_commit__([y], [], [x.uop + y.uop])[0]

    array = np.float32([10, 20])
    total = staged(add)(uop.asarray([1.0, 2.0]), uop.from_dlpack(array))
    array[:] = 0
    assert total.tolist() == [11, 22]


def test_each_write_of_a_commit_sees_the_old_contents_of_shared_memory(staged):
    def swap(x, y):
        return x.__uop_commit__([], [(x, y.uop + 0.5), (y, x.uop + 0.5)], [x.uop - y.uop])[0]

    first, second = np.float32([1, 2]), np.float32([10, 20])
    difference = staged(swap)(uop.from_dlpack(first), uop.from_dlpack(second))
    assert (first.tolist(), second.tolist()) == ([10.5, 20.5], [1.5, 2.5])
    assert difference.tolist() == [-9, -18]
