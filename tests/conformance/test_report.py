"""The kit fails a faulty device under the right capability, and never passes an absent one."""

import os

import pytest

from support.kit_runs import run_kit
from support.manuals import CHECKOUT


@pytest.fixture
def check(tmp_path):
    def run(device, *tests):
        targets = [f"uop_conformance.test_{test}" for test in tests]
        env = os.environ | {"PYTHONPATH": str(CHECKOUT / "tests"), "UOP_VERIFY": "0"}
        options = "--device", device, "-p", "support.faulty_devices"
        return run_kit(tmp_path, *targets, *options, env=env)

    return run


FAULTS = {
    "lose_offsets": "memory::test_a_copy_moves_its_source_and_nothing_else[77]",
    "truncate": "elementwise::test_ops_and_casts_are_exact[int32]",
    "approximate": "math::test_each_function_is_within_its_bound[float32]",
    "drop_tail": "contractions::test_a_matmul_of_each_shape[131-97-149]",
    "confuse_atomics": "atomics::test_flags_are_set_from_many_iterations",
    "ignore_checks": "kernel_faults::test_assert_and_raise_keep_their_types_and_messages",
    "refuse_float64": "reductions::test_each_reduction_of_each_dtype[float64]",
}


@pytest.mark.parametrize("device", FAULTS)
def test_a_fault_fails_its_own_capability(check, device):
    run = check(device, FAULTS[device], "queues::test_a_profile_records_the_launch_and_its_source")
    capability = FAULTS[device].partition("::")[0].replace("_", " ")
    both = {"failed": 1, "passed": 1}
    assert run.rows == {capability: {"failed": 1}, "queues": {"passed": 1}, "all": both}, run.output
    assert (run.status, f"\n{device}: failed\n" in run.output) == (1, True)


def test_a_dtype_that_the_description_lacks_is_not_supported(check):
    literal = "kernel_cases::test_a_literal_keeps_its_precision"
    run = check("narrow", "math", literal)
    assert run.rows["math"] == {"passed": 3, "not supported": 1}, run.output
    assert run.rows["kernel cases"] == {"not supported": 1}
    assert "not supported: the description has no float64\nnarrow: passed\n" in run.output
    assert run.status == 0


def test_an_absent_device_is_not_run_and_does_not_pass(tmp_path):
    run = run_kit(tmp_path, "uop_conformance", "--device", "cpu:777", "--numprocesses=1")
    assert run.rows and all(set(row) == {"not run"} for row in run.rows.values()), run.output
    assert "not run: there is no cpu:777" in run.output
    assert (run.status, "\ncpu:777: not run\n" in run.output) == (5, True)


def test_the_kit_asks_for_a_device(tmp_path):
    run = run_kit(tmp_path, "uop_conformance.test_scans")
    assert (run.status, "--device cpu" in run.output) == (4, True)


def test_a_project_keeps_its_own_option_of_that_name(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--device')"
    )
    (tmp_path / "test_own.py").write_text(
        "def test_it(pytestconfig): assert pytestconfig.getoption('device') == 'mps'"
    )
    assert run_kit(tmp_path, "test_own.py", "--device", "mps").status == 0
