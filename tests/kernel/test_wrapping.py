"""An index whose arithmetic passes 64 bits is still checked."""

import itertools

import numpy as np
import pytest

import uop
from support.fast_loops import Lowered
from uop.ir import AxisKind, Ops
from uop_codegen.region import Region
from uop_conformance.random_kernels import define

INDICES = [
    "k * k * k",
    "k**3",
    "k << 43",
    "i * k * k * k",
    "(i * k + m) * k + i",
    "(k * m + i) * 3",
    "(k * k + i) * m",
    "k * k + m * m + k * m",
    "i * 60000 * 60000 * 60000 * 60000",
]


@pytest.mark.parametrize("index", INDICES)
def test_an_index_is_checked_as_it_wraps(index):
    kernel = uop.kernel(
        define(f"def f(a, k, m):\n    for i in range(len(a) // 4):\n        a[{index}] = 1")
    )
    for k, m in itertools.product([0, 1, 2, 2**21, 3 * 2**20, 2**31 - 1], repeat=2):
        memory, expected = np.zeros(48), np.zeros(48)
        exact = [eval(index, {"i": i, "k": k, "m": m}) for i in range(4)]
        wrapped = [(n + 2**63) % 2**64 - 2**63 for n in exact]
        if all(0 <= n < 16 for n in wrapped):
            kernel(memory[16:32], k, m)
            expected[16:32][wrapped] = 1
        else:
            with pytest.raises(IndexError):
                kernel(memory[16:32], k, m)
            memory[16:32] = 0
        np.testing.assert_array_equal(memory, expected)


def test_a_floor_division_that_wraps_is_checked():
    kernel = uop.kernel(lambda a, k: a[min(k, 0) // -1])
    assert kernel(np.arange(5), -3) == 3
    with pytest.raises(IndexError):
        kernel(np.arange(5), -(2**63))


@pytest.mark.parametrize("index", ["(i * n + j) * m + k", "i * n * m + j * m + k"])
def test_a_flat_index_keeps_a_vector_loop_with_no_check_or_atomic(index):
    header = "def f(a, n, m):\n    for i, j, k in uop.parallel(n, n, m):\n"
    lowered = Lowered(define(f"{header}        a[{index}] += 1"), np.zeros(630, np.int32), 3, 70)
    loops = lowered.nodes(Ops.FOR, "split_lanes")
    (vector,) = (x for x in loops if x.src[0].arg.kind is AxisKind.VECTOR)
    assert {x.op for x in Region(vector).nodes if x.tag is None}.isdisjoint(
        {Ops.ASSERT, Ops.ATOMIC}
    )
