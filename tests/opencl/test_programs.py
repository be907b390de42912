"""Hand-built and random loop-level programs mean on `opencl` what they mean in Python."""

import re

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from support.loop_programs import PROGRAMS
from support.opencl_kernels import TARGETS, compiled, kernel
from support.random_loops import LONGEST, SIZE, random_lanes, random_program
from uop import dtypes
from uop.ir import UOp, loops


def seeds(quick, everything):
    return [
        *range(quick),
        *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, everything)),
    ]


@pytest.mark.parametrize("name", ["early return", "local memory"])
def test_a_program_gives_pythons_answer(name):
    case = PROGRAMS[name]()
    case.check(compiled(case.kernel, passes="needed"))


@pytest.mark.parametrize("seed", seeds(4, 100))
def test_a_random_program_gives_pythons_answer(seed):
    program = random_program(seed)
    run = compiled(program.kernel, passes="all" if seed % 3 == 2 else "needed")
    for n in (0, 3, SIZE):
        program.case(n).check(run)


@pytest.mark.parametrize("seed", seeds(1, 25))
@pytest.mark.parametrize("target", TARGETS)
def test_random_independent_iterations_give_pythons_answer(target, seed):
    program = random_lanes(seed, ["free"])
    run = compiled(program.kernel, target, passes="all")
    for n in (0, 5, LONGEST):
        program.case(n).check(run)


def test_the_tail_of_a_row_in_local_memory_is_read_where_it_was_written():
    x = np.random.default_rng(0).standard_normal((67, 771), np.float32)
    expected = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    found = F.softmax(uop.asarray(x, device="opencl"), -1).numpy()
    np.testing.assert_allclose(found, expected, 1e-5)


def test_a_vector_that_starts_below_two_to_the_31_has_lanes_beyond_it():
    target, source = (loops.param(slot, dtypes.int8, 1 << 32) for slot in range(2))
    lanes = loops.load(source, UOp.variable("start", 0, (1 << 31) - 2), lanes=3)
    run = compiled(kernel(2, loops.store(target, 0, lanes), scalars=("start",)))
    assert re.search(r"in1\[\w+ \+ 2L\]", run.source)
