"""Kernels that use local memory or atomics have no race and no overrun, as Oclgrind sees them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
pytestmark = pytest.mark.skipif(
    shutil.which("oclgrind") is None, reason="Oclgrind is not installed; .ci/run installs it"
)


def log_of(programs, folder):
    """Oclgrind exits with 0 whatever it finds."""
    log = folder / "oclgrind.log"
    command = ["oclgrind", "--data-races", "--max-errors", "5", "--log", str(log)]
    command += [sys.executable, str(HERE / "under_oclgrind.py"), *programs]
    environment = os.environ | {"PYTHONPATH": str(HERE.parent), "XDG_CACHE_HOME": str(folder)}
    output = subprocess.check_output(command, env=environment, text=True, timeout=600)
    return log.read_text(encoding="utf-8"), dict(map(str.split, output.splitlines()))


@pytest.mark.parametrize(
    "programs",
    [["random_grids", "user_kernels", "scatters"], ["reductions", "matmuls", "attention"]],
    ids=", ".join,
)
def test_the_log_is_empty(programs, tmp_path):
    log, meetings = log_of(programs, tmp_path)
    assert log == ""
    assert [name for name in programs if int(meetings[name]) == 0] == []


def test_a_planted_race_and_a_planted_overrun_fill_the_log(tmp_path):
    log, _ = log_of(["planted_overrun", "planted_race"], tmp_path)
    assert "Invalid write" in log and "data race" in log
