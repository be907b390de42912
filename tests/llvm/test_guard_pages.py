"""Under guard pages, an access one element outside any kind of memory kills the process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.guard_pages import SIDES

SAMPLE = """
import os, resource, sys
import numpy as np
import uop
from support import guard_pages

guard_pages.install(sys.argv[1])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
SIZE = 1301
unchecked = uop.kernel(boundscheck=False, wraparound=False)

@unchecked
def peek(x: uop.Array[uop.float32, 1], at: uop.Array[uop.int64, 1]) -> uop.float32:
    return x[at[0]]

@unchecked
def peek_in_local(x: uop.Array[uop.float32, 1], at: uop.Array[uop.int64, 1]) -> uop.float32:
    local = np.empty(SIZE, np.float32)
    for i in range(SIZE):
        local[i] = x[i]
    return local[at[0]]

x = np.arange(SIZE, dtype=np.float32)
kinds = {
    "array": lambda at: peek(x, at),
    "tensor": lambda at: peek(uop.asarray(x), uop.asarray(at)),
    "temporary": lambda at: peek(uop.asarray(x[::-1].copy())[::-1].contiguous(), uop.asarray(at)),
    "local": lambda at: peek_in_local(x, at),
}
for name, read in kinds.items():
    inside = [float(read(np.array([at]))) for at in (0, SIZE - 1)]
    if not (child := os.fork()):
        float(read(np.array([SIZE if sys.argv[1] == "after" else -1])))
        os._exit(0)
    print(name, *inside, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize("side", SIDES)
def test_one_element_too_far_is_caught_and_the_last_is_not(side, tmp_path):
    script = tmp_path / "sample.py"
    script.write_text(SAMPLE)
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, script, side]
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, check=False, timeout=300
    )
    kinds = ("array", "tensor", "temporary", "local")
    expected = [f"{kind} 0.0 1300.0 {-signal.SIGSEGV}" for kind in kinds]
    assert done.stdout.splitlines() == expected, done.stderr
