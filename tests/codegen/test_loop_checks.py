"""Checks leave the hot loops, and still stop every access that is out of range."""

import numpy as np
import pytest

import uop
from support.fast_loops import Lowered, shrink_the_cuts
from uop.ir import AxisKind, Ops
from uop_codegen.region import Region

INT64 = np.iinfo(np.int64)


@pytest.fixture(autouse=True)
def small_cuts(monkeypatch):
    shrink_the_cuts(monkeypatch)


def ints(*shape, low=0, high=9, dtype=np.int32):
    return np.random.default_rng(sum(shape)).integers(low, high, shape, dtype)


def inside_lanes(lowered):
    """The ops of the one `VECTOR` loop."""
    loops = lowered.nodes(Ops.FOR, "split_lanes")
    (loop,) = (x for x in loops if x.src[0].arg.kind is AxisKind.VECTOR)
    return {node.op for node in Region(loop).nodes if node.tag is None}


def shifted(out, x, shift):
    for i in uop.parallel(out.shape[0]):
        out[i] = x[i + shift]


def wrapped(out, x):
    for i in uop.parallel(out.shape[0]):
        out[i] = x[i - 2] + x[(i + 1) % out.shape[0]]


def clamped(out, x):
    for i in uop.parallel(out.shape[0]):
        out[i] = x[max(i - 1, 0)] - x[min(i + 3, out.shape[0] - 1)]


def reversed_and_strided(out, x):
    for i in uop.parallel(out.shape[0] // 2):
        out[i] = x[out.shape[0] - 1 - i] * x[2 * i + 1] + x[i] * x[i + 1]


def window(out, x):
    for i in uop.parallel(out.shape[0]):
        total = np.int32(0)
        for k in range(7):
            total += x[i + k - 7]
        out[i] = total


def sparse_rows(out, starts, columns, x):
    for row in uop.parallel(out.shape[0]):
        total = np.int32(0)
        for k in range(starts[row], starts[row + 1]):
            total += x[columns[k]]
        out[row] = total


@pytest.mark.parametrize("function", [wrapped, clamped, reversed_and_strided, window])
def test_the_interior_of_a_loop_has_no_check_wraparound_or_clamp(function):
    lowered = Lowered(function, ints(9), ints(9))
    assert inside_lanes(lowered).isdisjoint({Ops.ASSERT, Ops.WHERE, Ops.MIN, Ops.MAX, Ops.MOD})
    for n in (0, 7, 9, 17, 100):
        assert not lowered.check(ints(n), ints(n, low=-9))
    assert lowered.check(ints(100), ints(98))
    assert lowered.check(ints(100), ints(1))


def test_a_branch_that_guards_an_edge_is_decided_in_the_interior():
    def guarded(out, x):
        for i in uop.parallel(out.shape[0]):
            if i > 0 and i + 1 < x.shape[0]:
                out[i] = x[i + 1] - x[i - 1]

    lowered = Lowered(guarded, ints(9), ints(9), disabled_passes=("optimize",))
    assert Ops.ASSERT not in inside_lanes(lowered)
    assert all(x.src[-1].dtype.lanes == 1 for x in lowered.nodes(Ops.STORE))
    for sizes in ((100, 100), (100, 40), (40, 100), (100, 0)):
        assert not lowered.check(*map(ints, sizes))


@pytest.mark.parametrize("function", [shifted, "serial"])
def test_no_offset_makes_a_hoisted_test_overflow(function):
    def serial(out, x, shift):
        for i in range(out.shape[0]):
            out[i] = out[0] + x[i + shift]

    lowered = Lowered(serial if function == "serial" else function, ints(9), ints(9), -1)
    for shift in (-70, -30, -1, 0, 30):
        assert not lowered.check(ints(40), ints(70), shift)
    for shift in (-71, 31, 2**62, INT64.max - 20, INT64.max, INT64.min, INT64.min + 80):
        assert lowered.check(ints(40), ints(70), shift)


def test_a_load_leaves_an_inner_loop_once_its_check_has():
    def pairs(out, x, y):
        for i in uop.parallel(out.shape[0]):
            total = np.int32(0)
            for j in range(y.shape[0]):
                total += abs(x[i, 1] - y[j, 1]) * (x[i, 0] ^ y[j, 0])
            out[i] = total

    lowered = Lowered(pairs, ints(9), ints(9, 2), ints(9, 2))
    loads = [x for x in lowered.nodes(Ops.LOAD) if x.dtype.lanes > 1]
    inner = {x for x in lowered.nodes(Ops.RANGE) if "y.shape" in str(x.src[0].arg)}
    assert len(loads) == 2 and all(inner.isdisjoint(x.scopes) for x in loads)
    assert not lowered.check(ints(37), ints(37, 2), ints(5, 2))
    assert not lowered.check(ints(37), ints(1, 2), ints(0, 2))
    assert lowered.check(ints(37), ints(36, 2), ints(5, 2))


def test_an_index_from_data_is_checked_in_the_active_lanes_only():
    def lookup(out, keys, table):
        for i in uop.parallel(out.shape[0]):
            x = keys[i]
            if x != 999:
                x = table[x]
            for _ in range(20):
                x = x * x + 1
            out[i] = x

    keys = ints(45, low=-9)
    keys[::4] = 999
    lowered = Lowered(lookup, ints(45), keys, ints(9))
    assert Ops.ASSERT in inside_lanes(lowered) and AxisKind.VECTOR not in lowered.kinds("vectorize")
    assert not lowered.check(ints(45), keys, ints(9))
    for place, bad in ((1, 9), (22, -10), (43, 2**31 - 1)):
        assert lowered.check(ints(45), np.where(np.arange(45) == place, bad, keys), ints(9))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_scalar_loop_is_tested_once_and_each_index_from_data_once(dtype):
    starts, columns = np.array([0, 3, 3, 10, 20], dtype), ints(20, dtype=dtype)
    lowered = Lowered(sparse_rows, ints(4), starts, columns, ints(9))
    inner = [Region(x) for x in lowered.nodes(Ops.FOR) if x.src[2].dtype is uop.int32]
    checks = sorted([x.op for x in region.nodes].count(Ops.ASSERT) for region in inner)
    assert checks == [1, 2]
    assert not lowered.check(ints(4), starts, columns, ints(9))
    assert not lowered.check(ints(4), starts, columns - 9, ints(9))
    assert not lowered.check(ints(4), starts - 20, columns, ints(9))
    assert not lowered.check(ints(4), starts[::-1].copy(), columns, ints(9))
    assert lowered.check(ints(4), starts + 1, columns, ints(9))
    assert lowered.check(ints(4), starts, columns, ints(int(columns.max())))
    for bad in (np.iinfo(dtype).min, np.iinfo(dtype).max):
        assert lowered.check(ints(4), starts, np.where(columns == 3, bad, columns), ints(9))


def test_neighbours_of_an_index_from_data_share_one_test():
    def spread(out, places):
        for p in range(places.shape[0]):
            for k in range(-1, 2):
                out[places[p] + k] += k + 2

    lowered = Lowered(spread, ints(9), ints(9))
    (branch,) = lowered.nodes(Ops.IF)
    assert all(branch.src[1] not in check.scopes for check in lowered.nodes(Ops.ASSERT))
    assert not lowered.check(ints(10), ints(50, low=-9))
    assert lowered.check(ints(9), ints(50, low=-9))
    assert lowered.check(ints(1), ints(50, high=1))


def test_a_nest_of_scalar_loops_is_compiled_twice_and_no_more():
    def prefix(out, x):
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                for k in range(1, x.shape[2]):
                    out[i, j, k] = out[i, j, k - 1] + x[i, j, k]

    lowered = Lowered(prefix, ints(5, 5, 5), ints(5, 5, 5))
    assert len(lowered.nodes(Ops.STORE)) == 2
    assert not lowered.check(ints(5, 6, 7), ints(5, 5, 6))
    assert lowered.check(ints(5, 5, 6), ints(5, 6, 6))


def test_a_failure_in_a_task_raises_with_the_line_and_writes_nothing_outside():
    whole = np.zeros(300_000, np.float32)

    @uop.kernel
    def fill(out, n):
        for i in uop.parallel(n):
            out[i] = 1

    with pytest.raises(IndexError, match=r"out\[i\] = 1"):
        fill(whole[:200_001], whole.size)
    assert not whole[200_001:].any()


def test_iterations_outside_a_half_hoisted_check_still_run():
    def half(out, x):
        for i in uop.parallel(out.shape[0]):
            total = np.int32(0)
            for _ in range(x.shape[0]):
                total = total * 3 + x[0]
            assert (i < 30) & (total >= 0)
            out[i] = total

    lowered = Lowered(half, ints(9), ints(9))
    assert lowered.in_lanes() == [True, False]
    assert not lowered.check(ints(30), ints(5))
    assert lowered.check(ints(31), ints(5))


def test_a_serial_loop_reports_the_failure_of_its_earliest_iteration():
    @uop.kernel
    def roots(out, x):
        for i in range(x.shape[0]):
            assert x[i] != 7, "seven"
            assert x[i] != 5, "five"
            out[i] = np.sqrt(x[i])

    with pytest.raises(AssertionError, match="five"):
        roots(np.zeros(64, np.float32), np.arange(64, dtype=np.float32))


def test_only_a_load_that_is_always_in_range_leaves_a_branch_in_an_inner_loop():
    def pairs(out, x, y):
        for i in uop.parallel(x.shape[0]):
            total = np.int32(0)
            for j in range(x.shape[0]):
                if i != j and i < y.shape[0]:
                    total += x[i, 1] * y[i] + x[j, 0]
            out[i] = total

    lowered = Lowered(pairs, ints(9), ints(9, 2), ints(9))
    loads = lowered.nodes(Ops.LOAD, "lift_loads")
    assert sorted(any(x.op is Ops.SCOPE for x in load.scopes) for load in loads) == [0, 1, 1]
    assert not lowered.check(ints(37), ints(37, 2), ints(20))


def endless(a, n, _):
    for i in range(n):
        a[4 * i] = 1


def far_from_below(a, n, _):
    for i in range(len(a)):
        a[i + max(n, 0)] = 1


def far_row(a, row, width):
    for i in range(len(a)):
        a[row * width + i] = 1


def endless_rows(a, n, _):
    b = np.ones_like(a)
    for i in uop.parallel(len(a)):
        for j in range(n):
            a[i] += b[4 * j]


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (endless, INT64.max, 0),
        (endless, 2**62, 0),
        (far_from_below, INT64.max, 0),
        (far_row, 2**32 - 2, 2**31 + 1),
        (endless_rows, 2**62, 0),
    ],
)
def test_a_hoisted_test_that_would_overflow_still_finds_the_bad_index(function, first, second):
    with pytest.raises(IndexError):
        uop.kernel(function)(np.zeros(1001, np.int32), first, second)
