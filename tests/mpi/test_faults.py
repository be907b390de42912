"""A rank that fails, dies or leaves ends the job with a status that says so, and is named."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import uop
from support.mpi_jobs import ON_RANKS, run_job

DIED = r"uop: rank 1 of 2 \(process \d+ on .+\) was killed, crashed or called os\._exit"


def failure_of(fault, folder):
    try:
        done = run_job(2, ON_RANKS / "faults.py", fault, folder, timeout=60)
    finally:
        for listing in folder.glob("*.shared"):
            for name in listing.read_text().split():
                Path(name).unlink(missing_ok=True)
    assert done.returncode != 0, done.stdout
    assert "went on" not in done.stdout and not (folder / "went on").exists()
    assert not re.search(r"rank 0 of 2 .* was killed", done.stdout)
    return done.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises at once", r"no data on this machine\nuop: rank 1 of 2 .* raised FileNotFound"),
        ("raises", r"on this rank alone\nuop: rank 1 of 2 .* raised ZeroDivisionError"),
        ("fails in a run", r"no scratch\nuop: rank 1 of 2 .* raised MemoryError"),
        ("has no memory to read", r"RankError: .*\n.*rank 0, at .*: read .*\n  rank 1, at "),
        ("calls os._exit", DIED),
        ("is interrupted agreeing", r"uop: rank 1 of 2 .* raised KeyboardInterrupt"),
        ("is interrupted reading", r"uop: rank 1 of 2 .* raised KeyboardInterrupt"),
        ("exits", r"rank 0, at .*faults.py:\d+: .*\n  rank 1: has reached the end of its program"),
    ],
    ids=lambda value: value if len(value) < 24 else "",
)
def test_the_job_fails_and_names_the_rank_that(fault, message, tmp_path):
    output = failure_of(fault, tmp_path)
    assert re.search(message, output), output


def test_the_last_checkpoint_is_whole_after_a_rank_is_killed_while_saving(tmp_path):
    output = failure_of("is killed while saving", tmp_path)
    assert re.search(DIED, output), output
    assert list(tmp_path.glob(".uop-*.tmp")), "the second checkpoint had not been begun"
    saved = uop.load(tmp_path / "run.safetensors")
    assert saved["step"] == 1
    np.testing.assert_array_equal(saved["x"].numpy(), np.arange(4096))


def run_alone(program, **variables):
    command, environment = [sys.executable, "-c", program], os.environ | variables
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=60, check=False
    )


@pytest.mark.parametrize("variables", [{}, {"PMI_RANK": "1", "PMI_SIZE": "2", "UOP_MPI": "0"}])
def test_mpi_is_not_loaded_without_a_launcher_or_when_turned_off(variables):
    done = run_alone(
        "import sys, uop\n"
        "uop.asarray([1, 2, 3]).shard(['cpu:0', 'cpu:1'])\n"
        "print(uop.world().rank, uop.world().size, 'mpi4py' in sys.modules)",
        **variables,
    )
    assert done.stdout == "0 1 False\n", done.stderr


def test_the_launcher_of_another_mpi_is_an_error_and_not_two_separate_jobs():
    done = run_alone("import uop", OMPI_COMM_WORLD_RANK="0", OMPI_COMM_WORLD_SIZE="2")
    assert re.search(r"RankError: the launcher started 2 ranks, but .* sees 1", done.stderr)


def test_an_mpi_that_is_finalized_is_an_error_and_no_abort():
    done = run_alone(
        "from mpi4py import MPI; MPI.Finalize()\n"
        "import os; os.environ['PMI_RANK'] = '0'; import uop"
    )
    assert "RankError: the program has finalized MPI" in done.stderr


def test_an_mpi_for_one_thread_is_never_called_from_another():
    done = run_alone(
        "import threading; from mpi4py import MPI; from uop_mpi.job import Job\n"
        "job = Job(finalize=None)\n"
        "threading.Thread(target=job.agree, args=['a sum']).start()",
        MPI4PY_RC_THREAD_LEVEL="funneled",
    )
    assert re.search(r"RankError: .*started for one thread alone", done.stderr), done.stderr


def test_mpi_is_finalized_by_the_thread_that_started_it():
    done = run_alone(
        "import os, threading; os.environ['PMI_RANK'] = '0'\n"
        "(thread := threading.Thread(target=__import__, args=['uop'])).start(); thread.join()\n"
        "from mpi4py import MPI\n"
        "key = MPI.Comm.Create_keyval(delete_fn=lambda *_: print(MPI.Is_thread_main()))\n"
        "MPI.COMM_SELF.Set_attr(key, True)"
    )
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


def test_a_missing_mpi_library_says_what_to_install(tmp_path):
    done = run_alone("import uop", PMI_RANK="0", MPI4PY_LIBMPI=str(tmp_path / "libmpi.so"))
    assert re.search(r'MissingPackageError: .*pip install "\.\[mpi\]"', done.stderr, re.DOTALL)
