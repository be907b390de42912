"""Threads that work together: reductions, atomics, barriers and failed assertions."""

import dataclasses
import re

import numpy as np
import pytest

import uop
from support.cpu_kernels import assert_same, each, params
from support.grid_programs import random_grid_kernel
from support.opencl_kernels import (
    TARGETS,
    agrees_with_interp,
    compiled,
    groups,
    kernel,
    opencl,
    threads,
)
from uop import dtypes
from uop.errors import CompileError
from uop.ir import AxisKind, Ops, UOp, loops
from uop.ir.args import Space
from uop_codegen.cstyle import render
from uop_opencl.dialect import OpenClDialect

_ARITHMETIC = (Ops.ADD, Ops.MUL, Ops.MAX, Ops.MIN)
_BITWISE = (Ops.AND, Ops.OR, Ops.XOR)


def ops_on(dtype):
    return _BITWISE if dtype.is_bool else _ARITHMETIC if dtype.is_float else _ARITHMETIC + _BITWISE


def exact_operands(op, dtype, count):
    """Values whose reduction is the same in any order."""
    random = np.random.default_rng(0)
    if dtype.is_float:
        choices = [-1, 1] if op is Ops.MUL else [-1, 0, 1] if op is Ops.ADD else range(1, 99)
        return random.choice(choices, count).astype(dtype.numpy)
    values = random.integers(dtype.min, dtype.max, count, dtype.numpy, endpoint=True)
    return values | dtype.numpy.type(1) if op is Ops.MUL else values


@pytest.mark.parametrize("kinds", [dtypes.TENSOR_DTYPES[start::3] for start in range(3)], ids=str)
def test_atomics_on_neighbouring_elements_lose_no_update(kinds):
    count = 512
    values = [np.stack([exact_operands(op, x, count) for op in ops_on(x)]).ravel() for x in kinds]
    totals = [np.ones(len(ops_on(dtype)), dtype.numpy) for dtype in kinds]
    memories = params(*values, *totals)

    def update(i, source, out):
        for row, op in enumerate(ops_on(out.dtype.scalar)):
            out, _ = loops.atomic(out, row, loops.load(source, i + row * count), op)
        return out

    def body(group, *outs):
        def thread(t, *outs):
            return [update(group * 8 + t, *pair) for pair in zip(memories, outs, strict=False)]

        return threads(8, outs, thread)

    results = groups(count // 8, memories[len(kinds) :], body)
    agrees_with_interp(kernel(len(memories), *results), [*values, *totals])


def test_an_atomic_gives_each_thread_a_different_old_value_and_a_maximum_keeps_nan():
    arrays = [np.zeros(2, np.int16), np.zeros(2, np.float32), np.zeros(30_000, np.int16)]

    def draw(i, counter, largest, tickets):
        counter, old = loops.atomic(counter, 1, UOp.const(1, dtypes.int16))
        x = i.eq(77).where(UOp.const(np.nan, dtypes.float32), i.cast(dtypes.float32))
        return counter, loops.atomic(largest, 0, x, Ops.MAX)[0], loops.store(tickets, i, old)

    def body(group, *outs):
        return threads(10, outs, lambda t, *outs: draw(group * 10 + t, *outs))

    compiled(kernel(3, *groups(3000, params(*arrays), body)))(arrays)
    assert arrays[0].tolist() == [0, 30_000]
    assert_same(arrays[1], np.array([np.nan, 0], np.float32))
    np.testing.assert_array_equal(np.sort(arrays[2]), np.arange(30_000))


@pytest.mark.parametrize("target", TARGETS)
def test_a_thread_loop_reduces_scalars_and_vectors_over_any_count(target):
    cases = [("float32", Ops.ADD, 1), ("float64", Ops.MAX, 2), ("int8", Ops.MUL, 3)]
    cases += [("bool", Ops.XOR, 1), ("uint64", Ops.MIN, 1)]
    values = [exact_operands(op, dtypes.as_dtype(x), 200 * lanes) for x, op, lanes in cases]
    totals = [np.ones(2 * lanes, x) for x, _, lanes in cases]
    memories = params(*values, *totals)
    count = UOp.variable("n", 0, 200)

    def body(group, *outs):
        def step(t, *partials):
            return [
                x.apply(op, x, loops.load(source, t * lanes, lanes=lanes))
                for x, source, (_, op, lanes) in zip(partials, memories, cases, strict=False)
            ]

        places = [(out, group * case[2], case[2]) for out, case in zip(outs, cases, strict=True)]
        starts = [loops.load(out, at, lanes=lanes) for out, at, lanes in places]
        results = threads((count - group).maximum(0), starts, step)
        return [loops.store(out, at, x) for (out, at, _), x in zip(places, results, strict=True)]

    graph = kernel(10, *groups(2, memories[5:], body), scalars=("n",))
    run = compiled(graph, target)
    for n in (1, 37, 200):
        agrees_with_interp(graph, [*values, *totals], [n], run)


@pytest.mark.parametrize(
    "seed", [5, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 1, 2, 3, 6))]
)
def test_a_random_kernel_whose_threads_meet_agrees_with_interp(seed):
    graph, arrays = random_grid_kernel(seed)
    run = compiled(graph)
    agrees_with_interp(graph, arrays, [-1], run)
    run(arrays, [1])
    assert arrays[2].tolist() == [7 * any(node.op is Ops.ASSERT for node in graph.toposort())]


def test_a_failed_assertion_ends_a_loop_that_waits_for_the_thread_that_failed():
    arrays = [np.zeros(8, np.int32), np.zeros(1, np.int32)]

    def body(group, flags, status):
        def search(t, flags, status):
            status = UOp(Ops.ASSERT, status.dtype, (status, t.ne(5)), 3)
            return loops.store(loops.after(flags, status), t, UOp.const(1, dtypes.int32)), status

        def trip(waiting, *memories):
            flags, status = threads(8, memories, search)
            return loops.load(flags, 5).eq(0), flags, status

        return loops.loop(loops.new_scope(), [loops.TRUE, flags, status], trip, running=0)[1:]

    compiled(kernel(2, *groups(1, params(*arrays), body)))(arrays)
    assert arrays[0][5] == 0 and arrays[1].tolist() == [3]


@uop.kernel
def dot(x, y):
    total = 0.0
    for i in uop.parallel(len(x)):
        total += x[i] * y[i]
    return total


def test_a_bounds_check_within_a_reduction_passes_or_raises():
    x = np.arange(1000, dtype=np.int32)
    with uop.options(device="opencl", target="gpu"):
        assert dot(x, x) == 999 * 1000 * 1999 // 6
        with pytest.raises(IndexError):
            dot(x, x[:-1])


def test_registers_stay_private_and_only_shared_memory_needs_barriers():
    arrays = [np.arange(64, dtype=np.float32)]

    def body(group, data):
        own = loops.alloc(dtypes.float32, 32, group, space=Space.REGISTER)
        tile = loops.alloc(dtypes.float32, 16, group)

        def fill(t, own, tile):
            x = loops.load(data, group * 16 + t)
            return loops.store(own, t * 2 + 1, x), loops.store(tile, t, x)

        def drain(t, data):
            total = loops.load(own, t * 2 + 1) * loops.load(tile, 15 - t)
            return [loops.store(data, group * 16 + t, total)]

        own, tile = threads(16, [own, tile], fill)
        return threads(16, [data], drain)

    source = agrees_with_interp(kernel(1, *groups(4, params(*arrays), body)), arrays)
    assert "  float own0[2]" in source and "own0[1] = " in source
    assert source.count("barrier(") == 1


def test_every_thread_takes_part_in_each_shuffle():
    class WithSubgroups(OpenClDialect):
        def shuffle(self, x, dtype, lane):
            return f"shuffle({x}, {lane})"

    flags, out = params(np.zeros(64, np.bool_), np.zeros(1, np.bool_))

    def body(group, out):
        (found,) = threads(64, [loops.FALSE], lambda t, x: [x | loops.load(flags, t)])
        return [loops.store(out, group, found)]

    gpu = opencl().describe(uop.Options(target="gpu"))
    gpu = dataclasses.replace(gpu, grid=dataclasses.replace(gpu.grid, subgroup=32))
    source = render([kernel(2, *groups(1, [out], body))], WithSubgroups(), gpu)
    assert 0 < source.count("shuffle(") == len(re.findall(r"int \w+ = shuffle\(", source))


@pytest.mark.parametrize("target", TARGETS)
def test_a_custom_statement_runs_once_for_each_iteration_of_a_users_loop(target):
    arrays = [np.arange(5000, dtype=np.int32), np.ones(5000, np.int32)]
    source, out = params(*arrays)

    def body(i, out):
        return [UOp(Ops.CUSTOM_WRITE, out.dtype, (out, source, i), "{0}[{2}] += {1}[{2}]")]

    (out,) = each(5000, [out], body)
    compiled(kernel(2, out, loops.store(source, 7, UOp.const(0, dtypes.int32))), target, "all")(
        arrays
    )
    assert arrays[1].tolist() == list(range(1, 5001)) and arrays[0][7] == 0


def test_one_work_group_takes_many_iterations_when_their_count_is_data():
    arrays = [np.array([1000], np.int32), np.zeros(1024, np.int64)]
    count, out = params(*arrays)
    group = loops.new_range(loops.load(count, 0).cast(dtypes.index), AxisKind.GROUP)
    (out,) = loops.loop(group, [out], lambda x: [loops.store(x, group, group.cast(dtypes.int64))])
    compiled(kernel(2, out))(arrays)
    assert arrays[1].tolist() == [*range(1000), *[0] * 24]


def test_a_thread_loop_that_no_work_group_holds_is_refused():
    def body(group, out):
        return threads(5000, [out], lambda t, x: [loops.store(x, t, UOp.const(1, dtypes.int8))])

    with pytest.raises(CompileError, match=r"5000 trips.*256 threads"):
        compiled(kernel(1, *groups(1, params(np.zeros(5000, np.int8)), body)))
