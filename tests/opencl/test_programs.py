"""Hand-built and random loop-level programs mean on `opencl` what they mean in Python."""

import pytest

from support.loop_programs import PROGRAMS
from support.opencl_kernels import TARGETS, compiled
from support.random_loops import LONGEST, SIZE, random_lanes, random_program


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
