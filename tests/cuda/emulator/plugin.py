"""Runs pytest on the emulated machine. A test that misuses the driver fails, whatever it asserts."""

import pytest

from emulator.startup import MACHINE, PYCUDA


def pytest_report_header():
    return f"emulated CUDA driver, under {PYCUDA.__name__}"


@pytest.fixture
def machine():
    return MACHINE


@pytest.fixture(autouse=True)
def _driver_is_used_rightly():
    yield
    violations, MACHINE.violations = MACHINE.violations, []
    assert not violations, "\n".join(violations)
    assert not MACHINE.stack, "a context was left current"
