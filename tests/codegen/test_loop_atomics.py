"""Atomics become plain updates, carried sums or private copies, and still add up."""

import numpy as np
import pytest

import uop
from support.fast_loops import Lowered, shrink_the_cuts
from uop.ir import AxisKind, Ops


@pytest.fixture
def small_cuts(monkeypatch):
    shrink_the_cuts(monkeypatch)


def numbers(*shape, high=9, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(0, high, shape).astype(dtype)


def own_element(out, x):
    for i in uop.parallel(x.shape[0]):
        out[i, 0] += x[i, 1]


def own_row(out, x):
    for i in uop.parallel(x.shape[0]):
        for k in range(3):
            out[i, k] += x[i, k]


def row_sum(out, x):
    for i, k in uop.parallel(x.shape[0], x.shape[1]):
        out[i, 2] += x[i, k]


def neighbours(out, x):
    for i in uop.parallel(x.shape[0] - 1):
        out[i, 0] += x[i, 0]
        out[i + 1, 0] += x[i, 1]


def diagonal(out, x):
    for i, k in uop.parallel(x.shape[0] - 2, 3):
        out[i + k, 0] += x[i, k]


def halved(out, x):
    for i in uop.parallel(x.shape[0]):
        out[i // 2, 0] += x[i, 0]


def histogram(counts, keys, weights):
    for i in uop.parallel(keys.shape[0]):
        counts[keys[i]] += weights[i]


@pytest.mark.parametrize("function", [own_element, own_row, row_sum])
def test_iterations_that_never_meet_update_plainly(small_cuts, function):
    lowered = Lowered(function, numbers(9, 3), numbers(9, 3))
    assert not lowered.nodes(Ops.ATOMIC) and not lowered.nodes(Ops.ALLOC)
    assert AxisKind.PARALLEL in lowered.kinds()
    assert not lowered.check(numbers(70, 3), numbers(70, 3))


@pytest.mark.parametrize("function", [neighbours, diagonal, halved])
def test_iterations_that_may_meet_keep_their_atomics(small_cuts, function):
    lowered = Lowered(function, numbers(9, 3), numbers(9, 3))
    assert lowered.nodes(Ops.ATOMIC, "resolve_atomics") == lowered.nodes(Ops.ATOMIC, "lift_loads")
    assert not lowered.check(numbers(70, 3), numbers(70, 3))


def test_sizes_decide_at_run_time_whether_rows_overlap(small_cuts):
    def rows(out, pitch, width):
        for i, k in uop.parallel(9, width):
            out[i * pitch + k] += i + 1

    lowered = Lowered(rows, numbers(9), 1, 1)
    (branch,) = lowered.nodes(Ops.IF, "resolve_atomics")
    assert all(branch.src[2] in x.scopes for x in lowered.nodes(Ops.ATOMIC, "resolve_atomics"))
    for pitch, apart in ((0, False), (19, False), (20, True), (31, True)):
        assert uop.ir.evaluate(branch.src[0], {"pitch": pitch, "width": 20}) == apart
        assert not lowered.check(numbers(300), pitch, 20)


def test_updates_of_fixed_elements_become_reductions_in_lanes(small_cuts):
    def moments(out, x, slot):
        for i in uop.parallel(x.shape[0]):
            out[0] += x[i]
            if x[i] > 20:
                out[slot] += x[i] * x[i]

    lowered = Lowered(moments, numbers(9), numbers(9), 1)
    assert lowered.in_lanes() == [True]
    assert all(x.op is Ops.SCOPE for atomic in lowered.nodes(Ops.ATOMIC) for x in atomic.scopes)
    for slot in (0, 2):
        assert not lowered.check(numbers(3), numbers(200, high=30), slot)
    assert not lowered.check(numbers(3), numbers(200), 10**6)
    assert not lowered.check(numbers(0), numbers(0), 1)
    assert lowered.check(numbers(3), numbers(200, high=30), 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.int64])
def test_each_task_fills_a_histogram_of_its_own(small_cuts, dtype):
    def arguments(bins, n):
        return numbers(bins, dtype=dtype), numbers(n, dtype=np.int32) - 3, numbers(n, dtype=dtype)

    lowered = Lowered(histogram, *arguments(9, 9))
    (copies,) = lowered.nodes(Ops.ALLOC)
    (side,) = copies.scopes
    assert all(side not in atomic.scopes for atomic in lowered.nodes(Ops.ATOMIC))
    for bins, n in ((9, 0), (6, 1), (37, 300), (5000, 20)):
        assert not lowered.check(*arguments(bins, n))
    assert lowered.check(*arguments(5, 300))


def test_private_copies_serve_maxima_and_leave_untouched_elements_alone(small_cuts):
    def peaks(highest, sums, keys, x):
        for i in uop.parallel(keys.shape[0]):
            uop.atomic_max(highest, keys[i], x[i])
            sums[keys[i]] += x[i]

    start = np.full(12, -0.0, np.float32)
    arguments = start - 50, start, numbers(200, dtype=np.int32), -numbers(200)
    lowered = Lowered(peaks, *arguments)
    assert len(lowered.nodes(Ops.ALLOC)) == 2
    assert not lowered.check(*arguments)


def test_a_large_histogram_on_threads_matches_numpy_and_spares_the_gaps_of_a_view():
    keys = np.random.default_rng(0).integers(0, 1000, 400_000)
    whole = np.full(2000, 7, np.int64)
    uop.kernel(histogram)(whole[::2], keys, keys)
    np.testing.assert_array_equal(whole[::2], 7 + np.bincount(keys) * np.arange(1000))
    assert (whole[1::2] == 7).all()


def test_an_atomic_whose_old_value_is_used_stays_atomic():
    @uop.kernel
    def compact(out, count, x):
        for i in uop.parallel(x.shape[0]):
            if x[i] % 3 == 0:
                out[uop.atomic_add(count, 0, 1)] = x[i]

    x, out, count = np.arange(300_000), np.zeros(100_000, np.int64), np.zeros(1, np.int64)
    compact(out, count, x)
    np.testing.assert_array_equal(np.sort(out), x[::3])


def test_an_inner_serial_loop_sums_in_a_register_unless_math_is_strict(small_cuts):
    def forces(out, x):
        for i in uop.parallel(x.shape[0]):
            for j in range(x.shape[0]):
                if i != j:
                    out[i] += (x[j] - x[i]) * 0.1

    arguments = numbers(37, 3), numbers(37, 3)
    for math, depth in (("default", 1), ("strict", 2)):
        lowered = Lowered(forces, *arguments, math=math)
        stores = lowered.nodes(Ops.STORE, "resolve_atomics")
        assert {sum(x.op is Ops.RANGE for x in store.scopes) for store in stores} == {depth}
    assert not lowered.check(*arguments)
    assert not Lowered(forces, *arguments).check(arguments[0] + 99, arguments[1], rtol=1e-5)


def test_rows_that_are_scattered_are_added_as_vectors_and_lose_no_update():
    @uop.kernel
    def add_rows(totals, rows, values):
        for i, j in uop.parallel(values.shape[0], values.shape[1]):
            totals[rows[i], j] += values[i, j]

    generator = np.random.default_rng(0)
    rows = generator.integers(-7, 7, 20_000)
    values = generator.integers(-3, 4, (20_000, 37)).astype(np.float32)
    totals, expected = np.zeros((7, 37), np.float32), np.zeros((7, 37), np.float32)
    np.add.at(expected, rows, values)
    with uop.profile() as profile:
        add_rows(totals, rows, values)
    np.testing.assert_array_equal(totals, expected)
    assert "fadd <" in profile.launches[0].source
