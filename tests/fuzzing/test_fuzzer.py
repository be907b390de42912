"""A few seeds of each kind agree, and the fuzzer notices, shrinks and survives what it should."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

from fuzzing.cases import AGREED, KINDS, SKIPPED, Case, Setup, random_case
from fuzzing.plants import PLANTS, Plant
from fuzzing.shrinking import shrink
from fuzzing.workers import Worker
from uop_conformance.random_reference import Program

OVERWRITTEN = """\
v0 = data((40, 33), 'float32')
v1 = data((70,), 'int64', -40, 40)
v2 = data((70, 33), 'float32')
v3 = new(v0 * v0)
v4 = new(xp.cumsum(v2, axis=1))
v3[1:] = v3[:-1]
v3[v1 % 40] = v2
v5 = new(xp.sum(v3, axis=0, keepdims=False))
outputs = [v4, v5]"""


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_a_random_case_agrees_with_its_oracle(kind, seed):
    random_case(seed, [kind]).check()


def test_a_seed_always_gives_one_case():
    assert random_case(7) == random_case(7) != random_case(8)


@pytest.mark.parametrize("name", PLANTS)
def test_a_plant_still_fits_its_module(name):
    path = importlib.util.find_spec(PLANTS[name].module).origin
    compile(PLANTS[name].edited(Path(path).read_text()), path, "exec")


def test_a_plant_that_does_not_fit_is_an_error():
    with pytest.raises(LookupError, match="0 times"):
        Plant("module", "a < b", "a <= b").edited("a > b")


def test_a_planted_fault_shrinks_to_a_small_program_that_runs_as_python():
    case = Case("gradient", OVERWRITTEN, Setup("interp", multi_output=False))
    with Worker("autodiff") as worker:
        assert worker.run(case).verdict == "wrong answer"
        small = shrink(case, lambda c: c.setup.device == "interp" and worker.run(c).failed)
    assert re.sub(r"data\(.*", "data", small.text).splitlines() == [
        *("v1 = data", "v2 = data", "v3 = data"),
        *("v3[v1 % 2] = v2", "outputs = [v3]"),
    ]
    assert max(x.size for x in Program(small.text).inputs.values()) < 10
    assert small.setup == Setup("interp")
    exec(small.as_python(), {})  # This process has no plant.


def test_a_kernel_shrinks_to_the_statement_that_matters():
    text = "def f(a):\n    x = 1\n    if a[0] > 0:\n        a[1] = a[2] * 7 + x\n    return a"
    small = shrink(Case("loop", text, Setup(threads=3)), lambda case: "* 7" in case.text)
    assert small == Case("loop", "def f(a):\n    a[1] = (a[2] * 7)\n    return a", Setup())


def test_a_crash_and_a_hang_are_outcomes_and_the_worker_goes_on():
    texts = [
        "import ctypes; ctypes.string_at(0)",
        "while True: pass",
        "v0 = data((), 'int8')\noutputs = [v0]",
    ]
    with Worker(seconds=1) as worker:
        outcomes = [worker.run(Case("program", text, Setup())) for text in texts]
    assert [outcome.verdict for outcome in outcomes] == ["crash", "hang", AGREED]
    assert "string_at" in outcomes[0].details


def test_a_program_that_float32_cannot_hold_exactly_is_skipped():
    text = "v0 = data((9,), 'float32', 300, 400)\nv1 = new(v0 * v0)\noutputs = [v1]"
    assert Case("program", text, Setup()).outcome().verdict == SKIPPED


def test_the_tolerance_for_rounding_does_not_hide_one_term_of_a_thousand():
    program = Program(
        "v0 = data((1000,), 'float32', 1, 4)\nv1 = near(xp.tanh(v0))\n"
        "v2 = near(xp.sum(v1))\noutputs = [v2]"
    )
    terms = np.tanh(program.inputs["v0"].astype(float))
    program.check([np.float32(terms.sum())])
    with pytest.raises(AssertionError):
        program.check([np.float32(terms[1:].sum())])
