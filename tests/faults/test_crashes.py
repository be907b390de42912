"""A native crash names its kernel and shows the Python stack, and a program keeps its handlers."""

import signal
import sys

import pytest

from support.processes import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="kernels are named on Linux only")

PRELUDE = """
import ctypes, faulthandler, os, resource, signal
import numpy as np
import uop

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

@uop.kernel
def harmless(x):
    x[0] = 1

@uop.kernel(boundscheck=False, wraparound=False)
def stray(x, places):
    for i in uop.parallel(places.shape[0]):
        total = 0.0
        for j in range(300):
            total += x[places[i] + j]
        places[i] = int(total)

def the_users_function(bad):
    x, places = np.zeros(400), np.zeros(100_000, np.int64)
    harmless(x)
    stray(x, places)
    places[bad] = 1 << 44
    stray(x, places)
"""


def run(tmp_path, before, after, threads=1):
    environment = {"UOP_THREADS": str(threads), "PYTHONFAULTHANDLER": ""}
    return run_script(tmp_path, PRELUDE, before, after, **environment)


@pytest.mark.parametrize(
    ("threads", "bad"),
    [(1, "0"), (2, "50_000"), (2, "slice(None)")],
    ids=["caller", "worker", "every_thread"],
)
def test_a_crash_names_the_kernel_and_the_users_line(tmp_path, threads, bad):
    ended = run(tmp_path, "", f"the_users_function({bad})", threads)
    assert ended.returncode == -signal.SIGSEGV
    assert ended.stderr.count("a native crash in the kernel stray\n") == 1
    line = PRELUDE.count("\n")
    assert f'script.py", line {line} in the_users_function' in ended.stderr


def test_a_crash_elsewhere_blames_no_kernel(tmp_path):
    ended = run(tmp_path, "harmless(np.zeros(1))", "ctypes.string_at(8)")
    assert ended.returncode == -signal.SIGSEGV
    assert "in string_at" in ended.stderr
    assert "in the kernel" not in ended.stderr


def test_a_native_handler_of_the_program_still_gets_the_fault(tmp_path):
    """`_exit` is that handler, so the status is the signal's number."""
    before = "libc = ctypes.CDLL(None); libc.signal(int(signal.SIGSEGV), libc._exit)"
    ended = run(tmp_path, before, "the_users_function(0)")
    assert ended.returncode == signal.SIGSEGV
    assert ended.stderr.split() == ["uop:", "a", "native", "crash", "in", "the", "kernel", "stray"]


def test_a_python_handler_and_the_programs_own_log_are_kept(tmp_path):
    before = f"""
        faulthandler.enable(log := open({str(tmp_path / "log")!r}, "w"))
        signal.signal(signal.SIGFPE, lambda *_: print("handled", flush=True))
    """
    after = """
        harmless(np.zeros(1))
        signal.raise_signal(signal.SIGFPE)
        the_users_function(0)
    """
    ended = run(tmp_path, before, after)
    assert (ended.returncode, ended.stdout) == (-signal.SIGSEGV, "handled\n")
    assert "in the kernel stray" in ended.stderr
    assert "in the_users_function" in (tmp_path / "log").read_text()
