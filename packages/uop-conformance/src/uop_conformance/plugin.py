"""The pytest plugin: the option `--device`, and the report by capability.

pytest loads it in every run, so it imports nothing of uop. A capability is a module of tests. A run
in which no test passed or failed does not exit with 0.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import PurePath

import pytest

PASSED, FAILED, NOT_SUPPORTED, NOT_RUN = OUTCOMES = ("passed", "failed", "not supported", "not run")
PROPERTY = "uop_capability"


def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> None:
    """Only a run that names the kit gets the option, since many projects have one of that name."""
    if any("uop_conformance" in str(argument) for argument in args):
        group = parser.getgroup("uop")
        group.addoption("--device", dest="uop_device", metavar="NAME", help="the device to check")


def pytest_configure(config: pytest.Config) -> None:
    if (device := config.getoption("uop_device", None)) is not None:
        config.pluginmanager.register(_Report(device))


def capability_of(path: PurePath) -> str:
    return path.stem.removeprefix("test_").replace("_", " ")


class _Report:
    """Reads only what a test's report carries, so that it works across pytest-xdist's workers."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._outcomes: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._reasons: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        capability = dict(report.user_properties).get(PROPERTY)
        if capability is None:
            return
        outcomes = self._outcomes[str(capability)]
        if report.failed:
            outcomes[report.nodeid] = FAILED
        elif report.skipped:
            is_located = isinstance(report.longrepr, tuple)
            reason = str(report.longrepr[2] if is_located else report.longrepr)  # type: ignore[index]
            reason = reason.removeprefix("Skipped: ")
            outcomes[report.nodeid] = NOT_SUPPORTED if reason.startswith(NOT_SUPPORTED) else NOT_RUN
            self._reasons.add(reason)
        elif report.when == "call":
            outcomes[report.nodeid] = PASSED

    def _totals(self) -> Counter[str]:
        return Counter(outcome for each in self._outcomes.values() for outcome in each.values())

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_worker = hasattr(session.config, "workerinput")
        is_clean = session.exitstatus == pytest.ExitCode.OK
        if self._outcomes and is_clean and not is_worker and not self._totals()[PASSED]:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._outcomes:
            return
        totals, write = self._totals(), terminalreporter.write_line
        rows = {name: Counter(each.values()) for name, each in sorted(self._outcomes.items())}
        terminalreporter.section(f"conformance of {self._device}")
        write(f"{'capability':20}" + "".join(f"{outcome:>15}" for outcome in OUTCOMES))
        for name, counts in (*rows.items(), ("all", totals)):
            cells = "".join(f"{counts[outcome] or '-':>15}" for outcome in OUTCOMES)
            write(f"{name:20}{cells}", red=counts[FAILED] > 0)
        for reason in sorted(self._reasons):
            write(reason)
        verdict = FAILED if totals[FAILED] else PASSED if totals[PASSED] else NOT_RUN
        write(f"{self._device}: {verdict}", bold=True)
