"""Parallel loops, scratch memory and replay, with threads and forks around them."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support.cpu_kernels import cpu, each, kernel, params, prepare, run, submit
from uop import dtypes
from uop.ir import AxisKind, Ops, UOp, loops
from uop.runtime.device import Invocation
from uop.settings import Options

N = UOp.variable("n", 0, 2**62)


def count_visits():
    """Adds `i + 1` to element `i`, so that a missed or repeated iteration shows."""

    def body(i, out):
        return [loops.store(out, i, loops.load(out, i) + (i + 1).cast(dtypes.int64))]

    visited = each(N, [loops.param(0, dtypes.int64, N)], body, AxisKind.PARALLEL)
    return kernel(1, *visited, scalars=("n",))


def fill_and_sum(size, first, *scopes):
    """The sum of `first, first + 1, ...`, by way of a new allocation."""
    (filled,) = each(
        size,
        [loops.alloc(dtypes.int64, size, *scopes)],
        lambda j, memory: [loops.store(memory, j, (first + j).cast(dtypes.int64))],
    )
    zero = UOp.const(0, dtypes.int64)
    return each(size, [zero], lambda j, total: [total + loops.load(filled, j)])[0]


def sums_through_scratch(size, rows):
    shared = fill_and_sum(size, UOp.const(0))

    def body(i, out):
        return [loops.store(out, i, shared + fill_and_sum(size, i, i) - fill_and_sum(size, -i, i))]

    out = each(rows, [loops.param(0, dtypes.int64, rows)], body, AxisKind.PARALLEL)
    return kernel(1, *out, scalars=("n",))


def run_script(body):
    """Runs in a process of its own, where a hang or a crash fails just one test."""
    header = f"""
        import os, runpy, sys, threading, time
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        globals().update(runpy.run_path({__file__!r}))
        def visits_all(batch, count=5000, threads=3):
            out = np.zeros(count, np.int64)
            submit(batch, [out], [count], Options(threads=threads))
            return bool((out == np.arange(1, count + 1)).all())
    """
    script = textwrap.dedent(header) + textwrap.dedent(body)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.parametrize("threads", [None, 1, 2, 3, 9])
def test_every_iteration_runs_exactly_once(threads):
    batch = prepare(count_visits())
    for count in (0, 1, 2, 3, 10, 129, 100_003):
        out = np.zeros(count + 1, np.int64)
        for _ in range(20):
            submit(batch, [out], [count], Options(threads=threads))
        np.testing.assert_array_equal(out, [*range(20, 20 * count + 1, 20), 0])


def test_iterations_do_run_at_the_same_time():
    """Each iteration waits for the others to arrive, which one thread alone could never see."""
    threads, patience = 3, 2**31
    arrived, seen = np.zeros(1, np.int32), np.zeros(threads, np.int32)
    one, zero = (UOp.const(x, dtypes.int32) for x in (1, 0))

    def body(i, arrived, seen):
        def poll(_, arrived, __):
            arrived, count = loops.atomic(arrived, 0, zero)
            return count < threads, arrived, count

        start = (loops.TRUE, loops.atomic(arrived, 0, one)[0], zero)
        _, arrived, count = loops.loop(loops.new_range(patience, AxisKind.ORDERED), start, poll, 0)
        return arrived, loops.store(seen, i, count)

    graph = kernel(2, *each(threads, params(arrived, seen), body, AxisKind.PARALLEL))
    run(graph, [arrived, seen], options=Options(threads=threads))
    assert seen.tolist() == [threads] * threads


def test_a_parallel_loop_sees_earlier_phases_and_values_of_every_type():
    size = 3000
    a, b = np.zeros(4 * size, np.float32), np.zeros(4 * size, np.float32)
    first, second = params(a, b)

    def count(i, out):
        def inner(j, out):
            return [loops.store(out, 4 * i + j, (4 * i + j).cast(dtypes.float32))]

        return each(4, [out], inner, AxisKind.PARALLEL)

    (first,) = each(size, [first], count, AxisKind.PARALLEL)
    head, last = loops.load(first, 0, lanes=4), loops.load(first, 4 * size - 1)

    def mirror(i, out):
        value = loops.load(first, 4 * (size - 1 - i), head > 0.0, 4) + head
        return [loops.store(out, 4 * i, value, last > 0.0)]

    graph = kernel(2, first, *each(size, [second], mirror, AxisKind.PARALLEL))
    run(graph, [a, b], options=Options(threads=4))
    expected = np.arange(4 * size).reshape(size, 4)[::-1] * [0, 1, 1, 1] + np.arange(4)
    np.testing.assert_array_equal(b, expected.ravel())


@pytest.mark.parametrize("kind", [AxisKind.ORDERED, AxisKind.PARALLEL], ids=str)
@pytest.mark.parametrize(("bad", "expected"), [(700, [5, 0]), (1000, [0, 1])])
def test_a_failed_assertion_leaves_the_kernel(kind, bad, expected):
    status = np.zeros(2, np.int32)

    def body(i, status):
        return [UOp(Ops.ASSERT, status.dtype, (status, i.ne(N)), 5)]

    (checked,) = each(1000, params(status), body, kind)
    graph = kernel(1, loops.store(checked, 1, UOp.const(1, dtypes.int32)), scalars=("n",))
    run(graph, [status], [bad], Options(threads=3))
    assert status.tolist() == expected


@pytest.mark.parametrize("size", [5, 2048, 20_000, N], ids=["small", "medium", "large", "symbolic"])
def test_allocations_are_shared_outside_a_parallel_loop_and_private_inside(size):
    batch = prepare(sums_through_scratch(size, 64))
    for n in (0, 7, 30_000, 100):
        out, count = np.zeros(64, np.int64), n if size is N else size
        submit(batch, [out], [n], Options(threads=4))
        np.testing.assert_array_equal(out, count * (count - 1) // 2 + 2 * count * np.arange(64))


def batch_of(*launches):
    load = lambda graph: cpu().load(cpu().compile(graph, Options()))  # noqa: E731
    return cpu().prepare([Invocation(load(graph), *slots) for graph, *slots in launches])


@pytest.mark.parametrize("size", [2**45, 2**61, 2**62])
def test_scratch_that_cannot_be_had_fails_before_anything_runs(size):
    batch = batch_of((count_visits(), (0,), (0,)), (sums_through_scratch(N, 4), (0,), (1,)))
    out = np.zeros(4, np.int64)
    with pytest.raises(MemoryError):
        submit(batch, [out], [4, size])
    assert not out.any()
    submit(batch, [out], [4, 1])
    assert out.tolist() == [0, 2, 4, 6]


def test_a_batch_runs_in_order_on_its_own_slots_and_can_be_timed():
    visits, sums = count_visits(), sums_through_scratch(N, 4)
    batch = batch_of((sums, (3,), (2,)), (visits, (3,), (0,)), (visits, (1,), (2,)))
    a, b, times = np.zeros(4, np.int64), np.zeros(4, np.int64), [-1.0]
    buffers = [None, cpu().adopt(a.view(np.uint8)), object(), cpu().adopt(b.view(np.uint8))]
    cpu().queue.submit(batch, buffers, [3, 99, 2], Options(), times)
    assert (a.tolist(), b.tolist()) == ([1, 2, 0, 0], [2, 7, 12, 13])
    assert len(times) == 4 and times[0] == -1.0 and min(times[1:]) >= 0


def test_threads_compile_and_submit_at_once():
    shared = prepare(sums_through_scratch(N, 16))

    def work(number):
        own = prepare(count_visits())
        for n in range(1000 * number, 1000 * number + 40):
            out = np.zeros(16, np.int64)
            submit(shared, [out], [n], Options(threads=1 + n % 4))
            submit(own, [out], [16])
            np.testing.assert_array_equal(out, n * (n - 1) // 2 + (2 * n + 1) * np.arange(16) + 1)

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(work, range(8)))


def test_a_child_forked_amid_compiles_and_launches_has_a_pool_of_its_own():
    statuses = run_script("""
        batch, stop = prepare(count_visits()), threading.Event()
        def repeat(action):
            while not stop.is_set():
                action()
        actions = [lambda: visits_all(batch, 200_000), lambda: prepare(count_visits())]
        threads = [threading.Thread(target=repeat, args=(action,)) for action in actions]
        for thread in threads:
            thread.start()
        for _ in range(8):
            time.sleep(0.005)
            if (child := os.fork()) == 0:
                is_right = visits_all(batch) and visits_all(prepare(count_visits()))
                has_workers = sys.platform != "linux" or len(os.listdir("/proc/self/task")) == 3
                os._exit(0 if is_right and has_workers else 1)
            print(os.waitpid(child, 0)[1])
        stop.set()
        for thread in threads:
            thread.join()
    """)
    assert statuses == ["0"] * 8


def test_workers_wake_from_sleep_and_the_process_exits_while_they_spin():
    answers = run_script("""
        batch, kept = prepare(count_visits()), cpu().allocate(1 << 20)
        for _ in range(3):
            time.sleep(0.02)
            print(visits_all(batch))
    """)
    assert answers == ["True"] * 3


def test_a_task_reads_at_a_sum_that_was_computed_outside_it():
    """The load is in the task only by way of an inner loop, so it names no parallel range."""
    out, weights = np.zeros(5, np.int64), 10 ** np.arange(4)
    target, source = params(out, weights)
    first = UOp.variable("first", 0, 2)

    def step(t, version):
        def task(i, version):
            def add(j, version):
                weight = loops.load(loops.after(source, j), t + first)
                return [loops.store(version, i, loops.load(version, i) + weight)]

            return each(3, [version], add, AxisKind.ORDERED)

        return each(out.size, [version], task, AxisKind.PARALLEL)

    graph = kernel(2, *each(2, [target], step, AxisKind.ORDERED), scalars=("first",))
    run(graph, [out, weights], [1])
    assert out.tolist() == [330] * 5
