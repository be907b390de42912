"""Optimised kernels give CPython's answers, whatever their size and depth."""

from random import Random

import numpy as np
import pytest

from support.loop_cases import on_cpu, on_interp
from support.random_loops import random_lanes, random_program
from support.redundant_loops import redundant_program
from uop import dtypes
from uop.ir import AxisKind, Ops, Signature, Stage, UOp, loops, verify
from uop_codegen.optimize import optimize
from uop_interp import run_kernel

PROGRAMS = [
    *[(redundant_program, seed, (0, 3, 4, 7)) for seed in range(60)],
    *[(random_program, seed, (0, 2, 5, 7)) for seed in range(20)],
]
n = UOp.variable("n", 0, 5000)


def ops_of(kernel):
    return [node.op for node in kernel.toposort()]


@pytest.mark.parametrize(("generate", "seed", "sizes"), PROGRAMS)
def test_a_random_program_keeps_its_answers_and_its_first_failed_check(generate, seed, sizes):
    source = generate(seed)
    kernel = optimize(source.kernel)
    verify(kernel, Stage.LOOPS)
    run = on_cpu(kernel, order=Random(seed)) if seed % 5 == 0 else on_interp(kernel)
    for size in sizes:
        source.case(size).check(run)


@pytest.mark.parametrize("seed", range(10))
def test_a_free_loop_stays_free_and_keeps_its_reductions(seed):
    source = random_lanes(seed, ["free"])
    kernel = optimize(source.kernel)
    verify(kernel, Stage.LOOPS)
    assert any(x.op is Ops.RANGE and x.arg.kind is AxisKind.FREE for x in kernel.toposort())
    source.case(19).check(on_interp(kernel))


def test_a_scheduled_kernel_is_left_as_it_is():
    out = loops.param(0, dtypes.int64, 1)
    one = UOp.const(1, dtypes.int64)
    kernel = UOp.sink(loops.store(loops.store(out, 0, one), 0, one + 1), arg=Signature("twice", 1))
    assert ops_of(optimize(kernel)).count(Ops.STORE) == 1
    scheduled = kernel.replace(tag="scheduled")
    assert optimize(scheduled) is scheduled


def test_a_load_stays_behind_a_check_that_its_version_waits_for():
    data, out, status = (loops.param(slot, dtypes.int32, 1) for slot in range(3))
    checked = UOp(Ops.ASSERT, status.dtype, (status, n < 1), 1)
    copied = loops.store(out, 0, loops.load(loops.after(data, checked), n))
    kernel = optimize(UOp.sink(copied, checked, arg=Signature("copy", 3, ("n",))))
    arrays = [np.zeros(1, np.int32) for _ in range(3)]
    run_kernel(kernel, arrays, [5])
    assert arrays[2].tolist() == [1]


def test_a_gated_store_does_not_make_an_earlier_one_dead():
    one = UOp.const(1, dtypes.int64)
    first = loops.store(loops.param(0, dtypes.int64, 1), 0, one)
    kernel = UOp.sink(loops.store(first, 0, one + 1, n < 3), arg=Signature("gated", 1, ("n",)))
    out = np.zeros(1, np.int64)
    run_kernel(optimize(kernel), [out], [5])
    assert out.tolist() == [1]


def test_a_long_run_of_branches_on_one_condition_becomes_one():
    version = loops.param(0, dtypes.int64, 300)
    for position in range(300):
        (version,) = loops.branch(
            n < 3,
            lambda side, v=version, p=position: [
                loops.store(loops.after(v, side), p, UOp.const(p, dtypes.int64))
            ],
            lambda side, v=version: [v],
        )
    kernel = optimize(UOp.sink(version, arg=Signature("long", 1, ("n",))))
    assert ops_of(kernel).count(Ops.IF) == 1
    out = np.zeros(300, np.int64)
    run_kernel(kernel, [out], [2])
    assert out.tolist() == list(range(300))


def test_branches_nested_deeper_than_python_recurses_are_rebuilt():
    value = UOp.const(-1)
    for case in range(1100):
        (value,) = loops.branch(n.eq(case), lambda _, k=case: [n * k], lambda _, v=value: [v])
    stored = loops.store(loops.param(0, dtypes.int64, 1), 0, value.cast(dtypes.int64))
    out = np.zeros(1, np.int64)
    run_kernel(optimize(UOp.sink(stored, arg=Signature("deep", 1, ("n",)))), [out], [7])
    assert out.tolist() == [49]
