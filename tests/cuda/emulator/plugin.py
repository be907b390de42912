"""Runs pytest on the emulated machine. A test that misuses the driver fails."""

import pytest

from emulator.startup import MACHINE, OTHER_CAPABILITIES, PYCUDA


def pytest_addoption(parser):
    meaning = "also compile each kernel for this capability, such as 80"
    parser.addoption("--also-for", type=int, action="append", default=[], help=meaning)


def pytest_configure(config):
    OTHER_CAPABILITIES.extend(config.getoption("also_for"))


def pytest_terminal_summary(terminalreporter):
    launches = MACHINE.calls["cuLaunchKernel"], MACHINE.calls["cuGraphLaunch"]
    terminalreporter.write_line(
        f"emulated under {PYCUDA.__name__}: {MACHINE.calls['cuModuleLoadDataEx']} cubins, "
        f"{launches[0]} launches of kernels and {launches[1]} of graphs"
    )


@pytest.fixture
def machine():
    return MACHINE


@pytest.fixture(autouse=True)
def _driver_is_used_rightly():
    yield
    violations, MACHINE.violations = MACHINE.violations, []
    assert not violations, "\n".join(violations)
    assert not MACHINE.stack, "a context was left current"
