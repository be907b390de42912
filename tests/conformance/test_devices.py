"""Each backend that runs here passes the kit."""

import os

import pytest

import uop
from support.example_plugins import environment_with
from support.kit_runs import run_kit

# The rest of the suite verifies each pass. Here it would only repeat that, at length.
UNVERIFIED = {"UOP_VERIFY": "0"}


# PoCL takes over half a second for each kernel, so every run gives it only a part of the kit.
SAMPLE = (
    *("memory", "queues", "threads_and_fork", "indexing", "scans"),
    *("kernel_control", "parallel_loops", "kernel_faults"),
    "elementwise::test_ops_and_casts_are_exact[int16]",
    "atomics::test_no_update_of_an_integer_is_lost[int8]",
    "contractions::test_a_matmul_of_each_shape[131-97-149]",
    "attention::test_attention_is_the_plain_formula[float32-67-149-24-False]",
    "reductions::test_each_layout_counts_every_element_once",
)
needs_opencl = pytest.mark.usefixtures("opencl")


@pytest.fixture
def opencl():
    if "opencl" not in uop.devices():
        pytest.skip("this machine has no OpenCL device")


def assert_passes(run, capabilities=21):
    """Only the tests of memory that is shared with the host may be left out."""
    assert run.status == 0, run.output
    assert len(run.rows) > capabilities
    excused = {name for name, row in run.rows.items() if set(row) != {"passed"}}
    assert excused <= {"memory", "all"}, run.output


def test_cpu_passes(tmp_path):
    env = os.environ | UNVERIFIED
    assert_passes(run_kit(tmp_path, "uop_conformance", "--device", "cpu", env=env))


@pytest.mark.slow
@needs_opencl
@pytest.mark.parametrize("target", ["", "gpu"])
def test_opencl_passes(target, tmp_path):
    env = os.environ | UNVERIFIED | {"UOP_TARGET": target}
    assert_passes(run_kit(tmp_path, "uop_conformance", "--device", "opencl", env=env))


@needs_opencl
def test_opencl_passes_a_sample(tmp_path):
    tests = (f"uop_conformance.test_{name}" for name in SAMPLE)
    run = run_kit(tmp_path, *tests, "--device", "opencl", env=os.environ | UNVERIFIED)
    assert_passes(run, len(SAMPLE))


def test_the_example_backend_passes(tmp_path):
    env = environment_with("c-backend", tmp_path) | UNVERIFIED
    assert_passes(run_kit(tmp_path, "uop_conformance", "--device", "c", env=env))
