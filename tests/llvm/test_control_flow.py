"""Hand-built and random loop-level programs mean on `interp` and `cpu` what they mean in Python."""

from collections import Counter
from random import Random

import numpy as np
import pytest

import uop
from support.cpu_kernels import TARGETS, options_for
from support.loop_cases import on_cpu, on_cpu_after_all_passes, on_interp
from support.loop_programs import PROGRAMS, collatz_kernel, collatz_steps
from support.loop_source import Source
from support.random_loops import LONGEST, SIZE, WIDE, random_lanes, random_program, random_sweep
from support.storages import DEVICES, stored
from uop.ir import Ops, Stage, load_pyrender, pyrender, tensors, verify
from uop.ir.loops import renumber
from uop.runtime.driver import realize
from uop.runtime.storage import Storage

SEEDS = range(60)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_valid_and_survives_printing_and_renumbering(name):
    graph = PROGRAMS[name]().kernel
    verify(graph, Stage.LOOPS)
    assert load_pyrender(pyrender(graph)) is graph
    assert renumber(graph) is renumber(PROGRAMS[name]().kernel)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("runner", [on_interp, on_cpu_after_all_passes])
def test_a_program_gives_pythons_answer(runner, name):
    case = PROGRAMS[name]()
    case.check(runner(case.kernel))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_program_gives_pythons_answer_in_any_legal_order(target, name):
    case = PROGRAMS[name]()
    for order in (None, Random(str(target))):
        case.check(on_cpu(case.kernel, options_for(target), order))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scheduler", ["fuse", "per_op"])
def test_a_kernel_joins_tensors_in_one_lazy_graph(device, scheduler):
    numbers = np.arange(13, dtype=np.int32)
    before = stored(numbers, device, np.int32).version * 2 + 1
    start = stored([100], device, np.int32)
    steps, total = tensors.call(collatz_kernel(13), [before, start.version], writes=(0, 1))
    outputs = [Storage(x, device) for x in (steps * 1000 + before, total)]
    with uop.options(scheduler=scheduler):
        realize(outputs)
    expected = np.array([collatz_steps(2 * int(x) + 1) for x in numbers])
    np.testing.assert_array_equal(outputs[0].to_array(), expected * 1000 + 2 * numbers + 1)
    assert outputs[1].to_array().tolist() == [100 + expected.sum()]
    assert start.to_array().tolist() == [100]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_pythons_answer_in_any_legal_order(seed):
    program = random_program(seed)
    graph = program.kernel
    verify(graph, Stage.LOOPS)
    assert load_pyrender(pyrender(graph)) is graph
    for run in (on_interp(graph), on_cpu(graph, order=Random(seed))):
        for n in (0, 3, SIZE):
            program.case(n).check(run)


@pytest.mark.parametrize("seed", range(100, 130))
def test_no_pass_changes_a_random_programs_answer(seed):
    program = random_program(seed)
    run = on_cpu_after_all_passes(program.kernel)
    for n in (0, 3, SIZE):
        program.case(n).check(run)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["range", "free", "parallel"])
def test_no_pass_changes_the_answer_of_independent_iterations(kind, seed):
    program = random_lanes(seed, [kind])
    run = on_cpu_after_all_passes(program.kernel)
    for n in (0, 5, LONGEST):
        program.case(n).check(run)


@pytest.mark.parametrize("seed", range(40))
def test_no_pass_reorders_iterations_that_depend_on_each_other(seed):
    program = random_sweep(seed)
    run = on_cpu_after_all_passes(program.kernel)
    for n in (0, 1, 33, WIDE):
        program.case(n).check(run)


def test_a_parallel_loop_inside_control_flow_sees_what_is_carried_around_it():
    text = """
        scale = 1
        for step in range(n):
          offset = a[step]
          if offset % 3 != 0:
            table = [offset] * 2
            for i in parallel(40):
              out[checked(i + step // 4, 40, 1)] = table[i % 2] * scale + step + i
            scale = scale + out[step]
        """
    arrays = {"a": np.array([4, 6, 1, 2, 5], np.int32), "out": np.zeros(40, np.int64)}
    program = Source(text, arrays, n=(0, 5))
    for order in (None, Random(0)):
        run = on_cpu(program.kernel, options_for(None, threads=3), order)
        for n in range(6):
            program.case(n).check(run)


def test_the_random_programs_have_every_kind_of_control_flow_and_some_fail_a_check():
    programs = [random_program(seed) for seed in SEEDS]
    ops = Counter(op for p in programs for op in {node.op for node in p.kernel.toposort()})
    for op in (Ops.FOR, Ops.WHILE, Ops.IF, Ops.ASSERT, Ops.ATOMIC, Ops.ALLOC):
        assert ops[op] >= 10, op
    for word in ("break", "continue", "return"):
        assert sum(word in program.text for program in programs) >= 10, word
    assert 1 <= sum(p.case(3).expected[-1] != [0] for p in programs) <= len(programs) // 4
