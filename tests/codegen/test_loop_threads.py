"""Users' loops run as tasks and in lanes, and give the answers of the plain loops."""

import math
import sys

import numpy as np
import pytest

import uop
from support.fast_loops import Lowered, random_loop, random_loop_arguments, shrink_the_cuts
from uop.ir import AxisKind, Ops
from uop_conformance.random_kernels import define


def floats(*shape, seed=0):
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(np.float32)


def scale(out, x):
    for i in uop.parallel(x.shape[0]):
        out[i] = 2 * x[i] + 1


def total_and_extremes(x):
    total, most, count, every = 0.0, -math.inf, 0, True
    for i in uop.parallel(x.shape[0]):
        total += x[i]
        most = max(most, x[i])
        every = every and x[i] > -8
        if x[i] > 0:
            count += 1
    return total, most, count, every


def box(out, x):
    total = 0.0
    for i, j, k in uop.parallel(*x.shape):
        out[i, j, k] = x[i, j, k] + i - 2 * j
        total += x[i, j, k]
    return total


def plain_sum(x):
    total = 0.0
    for i in range(x.shape[0]):
        if x[i] > -5:
            total += x[i]
    return total


def parallel_sum(x):
    total = 0.0
    for i in uop.parallel(x.shape[0]):
        total += x[i]
    return total


def bodies(out, p):
    for i in uop.parallel(p.shape[0]):
        pull = 0.0
        for j in range(p.shape[0]):
            dx, dy = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1]
            pull += dx / math.sqrt(dx * dx + dy * dy + 1)
        out[i] = pull


def row_sums(out, m):
    for i in uop.parallel(m.shape[0]):
        total = 0.0
        for j in range(m.shape[1]):
            total += m[i, j]
        out[i] = total


def column_sums(out, m):
    for j in uop.parallel(m.shape[1]):
        total = 0.0
        for i in range(m.shape[0]):
            total += m[i, j]
        out[j] = total


def sparse_rows(out, starts, columns, x):
    for row in uop.parallel(out.shape[0]):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += x[columns[k]]
        out[row] = total


def escape(out, c):
    for i in uop.parallel(c.shape[0]):
        z, steps = c[i], 0
        while steps < 20 and abs(z) < 100:
            z = z * z + c[i]
            steps += 1
        out[i] = steps


def running_sum(out, x):
    for i in range(1, x.shape[0]):
        out[i] = out[i - 1] + x[i]


def partial_sums(out, x):
    total = 0.0
    for i in range(x.shape[0]):
        total += x[i]
        out[i] = total


def compensated_sum(out, x):
    total = error = 0.0
    for i in range(x.shape[0]):
        term = x[i] - error
        error = ((total + term) - total) - term
        total += term
    out[0] = total


def alternating(out, x):
    total = 0.0
    for i in range(x.shape[0]):
        total = x[i] - total
    out[0] = total


def restarted_sum(out, x):
    total = 0.0
    for i in range(x.shape[0]):
        total = total + x[i] if x[i] > -7 else 0.0
    out[0] = total


def overlapping_pairs(out, x):
    for i in range(x.shape[0] - 1):
        out[i] = x[i]
        out[i + 1] += 1


def last_wins(out, x):
    for i in range(x.shape[0]):
        out[i // 2] += x[i]


@pytest.fixture
def small_cuts(monkeypatch):
    shrink_the_cuts(monkeypatch)


def test_a_parallel_loop_runs_as_tasks_of_vectors(small_cuts):
    lowered = Lowered(scale, floats(9), floats(9))
    assert lowered.kinds().count(AxisKind.PARALLEL) == 1
    assert {store.src[2].dtype.lanes > 1 for store in lowered.nodes(Ops.STORE)} == {True, False}
    for n in (0, 1, 16, 67, 300):
        assert not lowered.check(floats(n), floats(n, seed=1))


def test_little_work_is_one_task_and_much_is_many():
    (task,) = (
        scope
        for scope in Lowered(scale, floats(9), floats(9)).nodes(Ops.RANGE)
        if scope.arg.kind is AxisKind.PARALLEL
    )
    counts = [uop.ir.evaluate(task.src[0], {"x.shape[0]": n}) for n in (0, 1000, 10**6, 2**31 - 1)]
    assert counts[:2] == [0, 1] and 16 <= counts[2] <= counts[3] <= 256


def test_reductions_of_every_kind_pass_through_tasks_and_lanes(small_cuts):
    lowered = Lowered(total_and_extremes, floats(9))
    assert lowered.in_lanes() == [True] and AxisKind.PARALLEL in lowered.kinds()
    for n in (0, 5, 64, 333):
        assert not lowered.check(floats(n, seed=n))


@pytest.mark.parametrize("shape", [(1, 5, 70), (40, 5, 9), (3, 11, 20), (0, 5, 9), (2, 5, 0)])
def test_a_nest_is_cut_along_whichever_axes_are_long(small_cuts, shape):
    lowered = Lowered(box, floats(5, 5, 5), floats(5, 5, 5))
    assert lowered.kinds().count(AxisKind.PARALLEL) == 1
    assert not lowered.check(floats(*shape), floats(*shape, seed=1))


def test_a_float_sum_has_the_same_bits_on_any_number_of_threads():
    x, kernel = (
        np.random.default_rng(0).standard_normal(10**6, np.float32),
        uop.kernel(parallel_sum),
    )
    totals = set()
    for threads in (1, 2, 3, 8):
        with uop.options(threads=threads):
            totals.add(float(kernel(x)))
    assert len(totals) == 1
    assert totals.pop() == pytest.approx(x.sum(dtype=np.float64), abs=1e-2)


@pytest.mark.parametrize(
    ("function", "optimize"), [(parallel_sum, True), (parallel_sum, False), (plain_sum, True)]
)
def test_a_long_float_sum_loses_no_terms(function, optimize):
    x = np.full(2**23, 0.1, np.float32)
    with uop.options(optimize=optimize):
        assert uop.kernel(function)(x) == pytest.approx(x.sum(dtype=np.float64), rel=2e-4)


def test_a_serial_sum_runs_in_lanes_unless_math_is_strict():
    assert Lowered(plain_sum, floats(9)).in_lanes() == [True]
    strict = Lowered(plain_sum, floats(9), math="strict")
    assert strict.in_lanes() == [False]
    assert not strict.check(np.random.default_rng(0).standard_normal(200, np.float32))


def running_products(out, x):
    for i in uop.parallel(x.shape[0]):
        for j in range(x.shape[1]):
            out[i] *= x[i, j] + 0.0
    product = 1.0
    for j in range(x.shape[1]):
        product *= x[0, j]
    return product


def test_a_running_product_keeps_its_order_since_a_part_of_it_may_overflow():
    x = np.tile(np.float32([1e30, 1e-30]), (2, 100))
    x[1, 1], x[1, 2:] = 1e30, 1
    out = np.float32([1, 1e-30])
    product = uop.kernel(running_products)(out, x)
    np.testing.assert_allclose([product, *out], [1, 1, 1e30], 1e-4)


def between(out, x, low, high):
    for i in uop.parallel(x.shape[0]):
        out[i] = x[i] * (i > low) + 2 * x[i] * (i - 40 < high)


def test_lanes_compare_an_index_with_limits_of_any_size():
    lowered = Lowered(between, floats(99), floats(99), -sys.maxsize, sys.maxsize)
    assert lowered.in_lanes() == [True]
    for low, high in [(-sys.maxsize - 1, sys.maxsize), (sys.maxsize, -sys.maxsize), (50, 13)]:
        assert not lowered.check(floats(99), floats(99, seed=1), low, high)


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (bodies, (37, 2), [True, False]),
        (row_sums, (37, 45), [False, True]),
        (column_sums, (37, 37), [True, False]),
        (escape, (37,), [True]),
    ],
)
def test_lanes_go_to_the_loop_where_they_cost_least(small_cuts, function, shape, expected):
    arguments = floats(37), floats(*shape, seed=1) / 4
    lowered = Lowered(function, *arguments)
    assert lowered.in_lanes() == expected
    assert AxisKind.VECTOR not in lowered.kinds("vectorize")
    assert not lowered.check(*arguments, rtol=1e-5)


def test_short_irregular_rows_stay_scalar():
    indices = np.zeros(9, np.int32)
    lowered = Lowered(sparse_rows, floats(9), indices, indices.copy(), floats(9))
    assert lowered.in_lanes() == [False, False]


def test_a_counter_that_all_lanes_share_stays_scalar():
    lowered = Lowered(escape, floats(9), floats(9))
    (loop,) = (x for x in lowered.nodes(Ops.WHILE) if any(y.dtype.lanes > 1 for y in x.src))
    assert any(x.op is Ops.CARRY and x.dtype is uop.dtypes.index for x in loop.src)


@pytest.mark.parametrize(
    "function",
    [
        running_sum,
        partial_sums,
        compensated_sum,
        alternating,
        restarted_sum,
        overlapping_pairs,
        last_wins,
    ],
)
def test_a_serial_loop_whose_iterations_depend_on_each_other_stays_in_order(function):
    lowered = Lowered(function, floats(9), floats(9))
    assert lowered.in_lanes() == [False]
    assert not lowered.check(floats(70), floats(70, seed=1))


def test_a_serial_loop_of_independent_iterations_runs_in_lanes_on_the_calling_thread():
    def update(out, x):
        for i in range(x.shape[0]):
            out[i] = out[i] * 2 + x[i]

    lowered = Lowered(update, floats(9), floats(9))
    assert lowered.in_lanes() == [True] and AxisKind.PARALLEL not in lowered.kinds()
    assert not lowered.check(floats(70), floats(70, seed=1))


def test_arguments_that_overlap_are_not_taken_to_be_independent():
    @uop.kernel
    def copy(out, x):
        for i in range(x.shape[0]):
            out[i] = x[i]

    x = np.arange(100, dtype=np.float32)
    copy(x[1:], x[:-1])
    assert not x.any()


def test_a_parallel_loop_inside_a_serial_one_is_cut_at_each_step(small_cuts):
    def steps(x):
        total = 0.0
        for step in range(x.shape[0]):
            for i in uop.parallel(x.shape[1]):
                x[step, i] += x[step - 1, x.shape[1] - 1 - i]
                total += x[step, i]
        return total

    lowered = Lowered(steps, floats(6, 50))
    assert lowered.in_lanes() == [False, True] and AxisKind.PARALLEL in lowered.kinds()
    assert not lowered.check(floats(6, 50))


def test_an_inner_loop_is_not_cut_apart_from_a_load_of_what_it_writes(small_cuts):
    def normalise(x):
        for i in uop.parallel(x.shape[0]):
            first = x[i, 0]
            for j in uop.parallel(x.shape[1]):
                x[i, j] -= first + 1

    def unchecked(x):
        for i in uop.parallel(x.shape[0]):
            first = x[i, 0]
            for j in uop.parallel(4 * 50):
                x[i, j] -= first + 1

    assert not Lowered(normalise, floats(2, 200)).check(floats(2, 200))
    assert not Lowered(unchecked, floats(2, 200), boundscheck=False).check(floats(2, 200))


@pytest.mark.parametrize(("length", "in_lanes"), [(20, True), (200_000, False)])
def test_each_lane_keeps_its_own_local_array_if_that_is_small(small_cuts, length, in_lanes):
    def reverse(out, m):
        for i in uop.parallel(m.shape[1]):
            own = np.empty(length, np.float32)
            for k in range(m.shape[0]):
                own[k] = m[k, i]
            for k in range(m.shape[0]):
                out[k, i] = own[m.shape[0] - 1 - k] * k

    arguments = floats(6, 41), floats(6, 41, seed=1)
    lowered = Lowered(reverse, *arguments)
    assert lowered.in_lanes()[0] == in_lanes
    assert not lowered.check(*arguments)


def test_a_tensor_kernel_keeps_the_schedule_that_it_was_given():
    from uop_codegen import loops

    kernel = loops.mark_scheduled(uop.kernel(scale).graph(floats(9), floats(9)), None)
    assert loops.choose_lanes(kernel, None) is kernel and loops.split_tasks(kernel, None) is kernel


@pytest.mark.parametrize("seed", range(24))
def test_a_random_loop_gives_the_same_answer_or_fails_alike(small_cuts, seed):
    skipped = ("optimize",) if seed % 4 == 3 else ()
    lowered = Lowered(define(random_loop(seed)), *random_loop_arguments(0), disabled_passes=skipped)
    for data in range(3):
        lowered.check(*random_loop_arguments(4 * seed + data))
