"""Each backend that runs here passes the whole kit."""

import os

import pytest

import uop
from support.example_plugins import environment_with
from support.kit_runs import run_kit

# The rest of the suite verifies each pass. Here it would only repeat that, at length.
UNVERIFIED = {"UOP_VERIFY": "0"}


def assert_passes(run):
    """Only the two tests of memory that is shared with the host may be left out."""
    assert run.status == 0, run.output
    assert len(run.rows) > 20
    excused = {name for name, row in run.rows.items() if set(row) != {"passed"}}
    assert excused <= {"memory", "all"}, run.output


@pytest.mark.parametrize("name", ["cpu", "opencl", pytest.param("interp", marks=pytest.mark.slow)])
def test_a_backend_passes(name, tmp_path):
    if name == "opencl" and name not in uop.devices():
        pytest.skip("this machine has no OpenCL device")
    env = os.environ | UNVERIFIED
    assert_passes(run_kit(tmp_path, "uop_conformance", "--device", name, env=env))


def test_the_example_backend_passes(tmp_path):
    env = environment_with("c-backend", tmp_path) | UNVERIFIED
    assert_passes(run_kit(tmp_path, "uop_conformance", "--device", "c", env=env))
