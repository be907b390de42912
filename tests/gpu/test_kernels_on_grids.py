"""Users' kernels on a simulated GPU and on OpenCL: their answers, and their launches."""

import inspect

import numpy as np
import pytest

import uop
from support.differences import assert_gradients, differences
from support.simulated_gpu import shrink_the_limits, simulated_gpu
from uop.ir import AxisKind, Ops, UOp
from uop_conformance.comparisons import agree


@pytest.fixture
def gpu(monkeypatch):
    shrink_the_limits(monkeypatch)
    with simulated_gpu() as device:
        yield device


@pytest.fixture(params=["simulated", "simulated:1", pytest.param("opencl", marks=pytest.mark.slow)])
def scale(request, monkeypatch):
    """Runs a test on each kind of grid. Sizes times this reach the same forms on each."""
    if request.param == "opencl":
        if "opencl" not in uop.devices():
            pytest.skip("there is no OpenCL device")
        with uop.options(device="opencl", target="gpu"):
            yield 23
    else:
        shrink_the_limits(monkeypatch)
        with simulated_gpu(int(request.param.endswith("1"))):
            yield 1


def integers(*shape, high=9):
    return np.random.default_rng(0).integers(0, high, shape).astype(np.int32)


def kinds(phase):
    return [node.arg.kind for node in phase.toposort() if node.op is Ops.RANGE]


@uop.kernel
def statistics(a):
    total, least, product, any_eight, weighted = 0, 99, 1.0, False, np.zeros(2)
    for i, j, k in uop.parallel(a.shape[0], a.shape[1], a.shape[2]):
        total += a[i, j, k]
        least = min(least, a[i, j, k] - i)
        product *= -1.0 if a[i, j, k] == 3 else 1.0
        any_eight = any_eight or a[i, j, k] == 8
        weighted += np.array([j, k]) * a[i, j, k]
    return total, least, product, any_eight, weighted


def test_reductions_over_a_nest_are_split_and_combined(scale):
    for shape in ((3 * scale, 5, 7), (1, 5, 5), (0, 5, 5)):
        agree(statistics, integers(*shape))


@uop.kernel
def normalise_rows(a, out, counts):
    widest = 0
    for i in uop.parallel(a.shape[0]):
        shifted, most = np.empty(a.shape[1], np.int32), -1
        for j in uop.parallel(a.shape[1]):
            most = max(most, a[i, j])
            shifted[j] = a[i, j - 1]
        counts[most] += 1
        for j in uop.parallel(a.shape[1]):
            out[i, j] = shifted[-1 - j] - most
        widest += most
    return widest


def test_inner_parallel_loops_give_the_same_on_long_and_short_rows(scale):
    for shape in ((11, 7 * scale), (11 * scale, 5 if scale > 1 else 1)):
        a = integers(*shape)
        agree(normalise_rows, a, np.zeros_like(a), np.zeros(9, np.int32))


def test_a_work_group_shares_a_long_row(gpu):
    a = integers(3, 7)
    normalise_rows(a, np.zeros_like(a), np.zeros(9, np.int32))
    assert gpu.queue.launched[0].groups == 3
    assert kinds(gpu.phases[gpu.queue.launched[0].entry]).count(AxisKind.THREAD) == 2


@uop.kernel
def transpose(a, out):
    for i, j in uop.parallel(out.shape[0], out.shape[1]):
        out[i, j] = a[j, i]


def test_a_nest_is_one_launch_with_a_thread_for_each_element(gpu):
    agree(transpose, integers(9, 8), np.zeros((8, 9), np.int32))
    assert [(x.groups, x.threads) for x in gpu.queue.launched] == [(18, 4)]
    assert kinds(gpu.phases["transpose"]) == [AxisKind.GROUP, AxisKind.THREAD]


def test_a_loop_of_little_work_takes_no_launch_of_its_own():
    def count_up(out, n):
        for step in range(n):
            for i in uop.parallel(20):
                out[i] += step * i

    with simulated_gpu() as gpu:
        agree(count_up, np.zeros(20, np.int64), 30)
        assert len(gpu.queue.launched) == 1


@uop.kernel
def diffuse(a, steps):
    old = 0
    for _ in range(steps):
        for i in uop.parallel(a.shape[1]):
            a[1 - old, i] = (a[old, i - 1] + 2 * a[old, i]) % 101
        old = 1 - old


def test_a_loop_of_time_steps_needs_no_wait_for_the_device(gpu):
    agree(diffuse, integers(2, 9), 5)
    assert len(gpu.queue.launched) == 5
    assert gpu.queue.reads == 2  # The array and the status, at the end.


@uop.kernel
def levels(neighbours, depth):
    level, found = 0, 1
    while found:
        found = 0
        for i in uop.parallel(len(depth)):
            if depth[i] == level:
                for j in range(neighbours.shape[1]):
                    if uop.atomic_min(depth, neighbours[i, j], level + 1) > level + 1:
                        found += 1
        level += 1
        if found > 2:
            for i in uop.parallel(found):
                depth[i] += 0
    return level


def test_control_and_sizes_that_depend_on_data_are_read_back(scale):
    n = 13 * scale
    depth = np.full(n, 999, np.int32)
    depth[0] = 0
    agree(levels, integers(n, 2, high=n), depth)


@uop.kernel
def chase(a, links):
    while True:
        for i in uop.parallel(len(links)):
            links[i] += 1
        for i in uop.parallel(len(links)):
            a[links[i]] += 1  # It ends here.


def test_a_failed_check_ends_a_loop_on_the_host_and_names_its_line(scale):
    lines, first = inspect.getsourcelines(chase.python)
    line = first + next(n for n, text in enumerate(lines) if "It ends here" in text)
    with pytest.raises(IndexError, match=f"line {line}"):
        chase(np.zeros(9, np.int32), integers(5 * scale, high=4))


def test_a_failed_check_ends_a_counted_loop_long_before_its_count(gpu):
    @uop.kernel
    def run_off(a, steps):
        for step in range(steps):
            for i in uop.parallel(a.shape[1]):
                a[step, i] = 1

    with pytest.raises(IndexError):
        run_off(np.zeros((3, 5)), 1 << 50)


@uop.kernel
def shrinking_rows(a, out):
    n = len(a)
    while n > 1:
        kept = 0
        for i in uop.parallel(n):
            row, total = a[i].copy(), 0
            for j in uop.parallel(len(row)):
                total += row[j] % 3
            for j in uop.parallel(total):
                out[j] += i
            kept += total % 2
        n = min(kept, n - 1)
        for i in uop.parallel(n):
            total = 0
            for j in uop.parallel(a.shape[1]):
                total += a[i, j]
            out[i] -= total


def test_loops_whose_sizes_are_data_may_have_arrays_and_inner_loops(scale, monkeypatch):
    monkeypatch.setattr("uop_codegen.gpu.loops.mapping.SCRATCH_BYTES", 1 << 12)
    for shape in ((9, 7 * scale), (9, 1)):
        agree(shrinking_rows, integers(*shape), np.zeros(14 * scale, np.int64))


@uop.kernel
def two_checks(a, keys):
    for i in uop.parallel(len(keys)):
        assert keys[i] < len(a), "first"
    total = 0
    for i in uop.parallel(len(keys)):
        assert keys[i] < len(a) - 1, "second"
        total += a[keys[i]]
    return total + a[keys[0]]


def test_phases_after_a_failed_check_do_nothing(scale):
    a, keys = integers(9), integers(7 * scale, high=8)
    agree(two_checks, a, keys)
    for key, message in ((8, "second"), (1 << 30, "first")):
        keys[0] = key
        with pytest.raises(AssertionError, match=message):
            two_checks(a, keys)


@uop.kernel
def medians(a, out):
    for i in uop.parallel(len(a)):
        row = a[i].copy()
        for end in range(1, len(row)):
            j = end
            while j > 0 and row[j - 1] > row[j]:
                row[j - 1], row[j] = row[j], row[j - 1]
                j -= 1
        if i % 3:
            tally = np.zeros(600, np.int32)
            tally[row[len(row) // 2]] += i
            out[i] = tally[row[len(row) // 2]] + row[len(row) // 2]


def test_each_iteration_has_its_own_large_arrays(scale):
    agree(medians, integers(3 * scale + 1, 6), np.zeros(3 * scale + 1, np.int32))


def test_only_as_many_iterations_run_at_once_as_their_arrays_fit(gpu, monkeypatch):
    monkeypatch.setattr("uop_codegen.gpu.loops.mapping.SCRATCH_BYTES", 5000)
    agree(medians, integers(12, 5), np.zeros(12, np.int32))
    assert gpu.pool.held_bytes < 3 * 5000 < 12 * 600 * 4


@uop.kernel
def darts(rings):
    for i in uop.parallel(40):
        ring = int(4 * uop.random_uniform(7, i))
        rings[ring] += 1
        if ring == 0:
            print("hit", i)


def test_random_numbers_and_print_work_in_threads(scale, capsys):
    rings, expected = np.zeros((2, 4), np.int64)
    darts(rings)
    printed = capsys.readouterr().out.splitlines()
    darts.python(expected)
    assert sorted(printed) == sorted(capsys.readouterr().out.splitlines()) != []
    assert rings.tolist() == expected.tolist()


@uop.kernel
def orbits(table, keys, x):
    total = 0.0
    for i in uop.parallel(len(keys)):
        value = x[i]
        for _ in range(keys[i] + 1):
            value = np.sin(value) * table[keys[i]]
        total += value
    return total


def test_an_adjoint_with_tapes_and_scattered_sums_matches_differences(scale):
    keys, (table, x) = integers(9, high=4), np.random.default_rng(1).random((2, 9))
    expected = differences(lambda table, x: orbits.python(table, keys, x), [table, x])
    assert_gradients(lambda table, x: orbits(table, keys, x), [table, x], expected, 1e-5)


def test_without_the_mapping_a_scattered_gradient_uses_no_atomic(gpu):
    def lookup(table, keys):
        total = 0.0
        for i in uop.parallel(len(keys)):
            total += table[keys[i]]
        return total

    keys = integers(200, high=4)
    with uop.options(disabled_passes=("map_to_grid",)):
        gradient = uop.grad(uop.kernel(lookup))(uop.ones(4), keys)
        assert gradient.tolist() == np.bincount(keys).tolist()
    launched = [x for x in gpu.queue.launched if x.entry.startswith("lookup_adjoint")]
    shared = [gpu.phases[x.entry] for x in launched if x.groups > 1]
    assert shared and all(x.op is not Ops.ATOMIC for x in UOp.sink(*shared).toposort())


@uop.kernel
def dot(x, y):
    total = 0
    for i in uop.parallel(len(x)):
        total += x[i] * y[i]
    return total


def test_a_long_sum_is_right_on_opencl_in_tasks_and_in_threads():
    if "opencl" not in uop.devices():
        pytest.skip("there is no OpenCL device")
    x, y = integers(2, 100_000)
    for target in (None, "gpu"):
        with uop.options(device="opencl", target=target):
            assert dot(x, y) == x @ y
