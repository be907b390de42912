"""Random tensor programs agree between NumPy, the interpreter and the CPU, at every stage."""

import numpy as np
import pytest

import uop
from fuzzing.setups import lift_everything
from uop.ir import Stage, load_pyrender, pyrender, verify
from uop.ir.spec import stage_of
from uop.plugins import hookimpl
from uop.plugins.registry import plugged
from uop_conformance.random_programs import random_program
from uop_conformance.random_reference import uop_names

SEEDS = range(30)


class RoundTrips:
    def __init__(self):
        self.stages = set()

    @hookimpl
    def uop_after_pass(self, name, graph):
        verify(graph)
        assert load_pyrender(pyrender(graph)) is graph, name
        self.stages.add(stage_of(graph))


def check(program, **options):
    with uop.options(**options):
        program.check_uop()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("scheduler", ["fuse", "per_op"])
@pytest.mark.parametrize("device", ["interp", "cpu"])
def test_a_random_program_gives_numpys_answers(device, scheduler, seed):
    program = random_program(seed)
    with plugged(RoundTrips()):
        check(program, device=device, scheduler=scheduler, verify=True)


def test_the_round_trip_sees_all_three_levels():
    with plugged(observer := RoundTrips()), uop.options(device="cpu"):
        (uop.asarray(np.ones((13, 29), np.float32)).sum(axis=1) * 31).realize()
    assert observer.stages == set(Stage)


@pytest.mark.parametrize("seed", range(100, 110))
@pytest.mark.parametrize(
    "options",
    [
        {"optimize": False},
        {"multi_output": False},
        {"target": "baseline"},
        {"decompose": True, "fast_division": False},
        {"threads": 3, "math": "strict"},
    ],
    ids=",".join,
)
def test_options_do_not_change_the_answers(options, seed):
    program = random_program(seed)
    check(program, device="cpu", **options)


@pytest.mark.parametrize("seed", range(200, 230))
def test_jit_does_not_change_the_answers(seed):
    program = random_program(seed)
    function = uop.jit(lambda *inputs: program.run(uop_names(), inputs))
    for _ in range(2):
        outputs = function(*[uop.asarray(a, device="cpu") for a in program.inputs.values()])
        program.check([output.numpy() for output in outputs])


@pytest.mark.parametrize("seed", range(300, 320))
def test_symbolic_sizes_do_not_change_the_answers(seed, monkeypatch):
    lift_everything(monkeypatch)
    program = random_program(seed)
    check(program, device="cpu")
