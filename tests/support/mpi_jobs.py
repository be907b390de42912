"""Runs a script under `mpiexec`, with a time limit, and sees that no process of it is left."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from support.manuals import CHECKOUT

ON_RANKS = CHECKOUT / "tests" / "mpi" / "on_ranks"
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)
"""That of the `mpich` wheel. A cluster's is tested by naming it in `TEST_MPIEXEC`."""


def run_job(ranks, script, *arguments, timeout=240, through=(), **variables):
    """The finished process, with its errors among its output. `through` starts each Python."""
    launcher = os.environ.get("TEST_MPIEXEC", MPIEXEC)
    assert launcher, "there is no mpiexec beside this Python: pip install mpich"
    mark = secrets.token_hex(8)
    own = [str(CHECKOUT / name) for name in ("tests", "examples")]
    folders = os.pathsep.join(filter(None, [*own, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"TEST_JOB": mark, "PYTHONPATH": folders, "OMP_NUM_THREADS": "1"}
    command = [launcher, "-n", str(ranks), *through, sys.executable, script, *map(str, arguments)]
    try:
        done = subprocess.run(
            command,
            env=environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
            check=False,
        )
        deadline = time.monotonic() + 10
        while _processes_of(mark) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not _processes_of(mark), f"the job left processes behind:\n{done.stdout}"
    finally:
        for process in _processes_of(mark):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
    return done


def output_of_job(ranks, script, *arguments, **keywords):
    done = run_job(ranks, script, *arguments, **keywords)
    assert done.returncode == 0, done.stdout
    assert "Ending the job" not in done.stdout
    return done.stdout


def _processes_of(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"TEST_JOB={mark}".encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found
