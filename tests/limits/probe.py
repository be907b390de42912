"""Prints what ten times the work costs, for each shape of program in `programs.py`.

Each size runs in a forked process, under a cap, with no disk cache. The time is the process's CPU
time, so it includes native code and little of the machine's load. The exit status is 1 if any
program's time or memory grows by more than `MOST_GROWTH`.
"""

import argparse
import fnmatch
import gc
import multiprocessing
import os
import resource
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from programs import PROGRAMS

import uop

MOST_GROWTH = 20
NOISE_SECONDS, NOISE_MEBIBYTES = 0.03, 4
MOST_BYTES = 4 << 30


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    busiest: list[tuple[str, float]]
    failure: str


class Sampler:
    """Shares the CPU time among the innermost functions outside `uop.ir`, and ends a long run."""

    def __init__(self, cap, pipe):
        self._seconds, self._cap, self._pipe = Counter(), cap, pipe
        self._start = self._last = time.process_time()
        self._memory = _peak_mebibytes()

    def __call__(self, _signal, frame):
        while frame.f_back and "/uop/ir/" in frame.f_code.co_filename:
            frame = frame.f_back
        now = time.process_time()
        place = f"{Path(frame.f_code.co_filename).stem}.{frame.f_code.co_qualname}"
        self._seconds[place] += now - self._last
        self._last = now
        if now - self._start > self._cap:
            self.finish("over the cap")

    def finish(self, failure):
        signal.setitimer(signal.ITIMER_PROF, 0)
        seconds, grown = time.process_time() - self._start, _peak_mebibytes() - self._memory
        self._pipe.send(Cost(seconds, grown, self._seconds.most_common(3), failure))
        os._exit(0)


def _peak_mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _run(function, size, cap, pipe):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (2 * cap, 2 * cap))  # Native code sees no signal.
    function(2)  # Pages are shared with the parent until they are first touched.
    gc.collect()
    signal.signal(signal.SIGPROF, sampler := Sampler(cap, pipe))
    signal.setitimer(signal.ITIMER_PROF, 0.005, 0.005)
    try:
        function(size)
    except Exception as error:  # noqa: BLE001 - it is part of the report
        sampler.finish(f"{type(error).__name__}: {error}".splitlines()[0])
    sampler.finish("")


def measure(function, size, cap):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=_run, args=(function, size, cap, sender)
    )
    process.start()
    process.join()
    return receiver.recv() if receiver.poll() else Cost(0, 0, [], f"exit {process.exitcode}")


def report(name, scale, cap):
    """Prints a row, and tells whether the growth is acceptable."""
    function, size = PROGRAMS[name]
    size = max(round(size * scale), 1)
    small, large = (measure(function, n, cap) for n in (size, 10 * size))
    slower = large.seconds / max(small.seconds, NOISE_SECONDS)
    larger = large.mebibytes / max(small.mebibytes, NOISE_MEBIBYTES)
    is_fine = not (small.failure or large.failure) and max(slower, larger) <= MOST_GROWTH
    verdict = "" if is_fine else f"FAILS {small.failure or large.failure}"
    busiest = ", ".join(f"{place} {seconds:.1f}" for place, seconds in large.busiest)
    print(
        f"{name:34}{10 * size:6}{large.seconds:7.2f} s x{slower:<5.1f}{large.mebibytes:5.0f} MiB "
        f"x{larger:<5.1f}{verdict} {busiest}",
        flush=True,
    )
    return is_fine


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="programs, with wildcards")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--cap", type=int, default=20, help="CPU seconds for each run")
    given = parser.parse_args()
    names = [x for x in PROGRAMS if any(fnmatch.fnmatch(x, wanted) for wanted in given.names)]
    with uop.options(cache_dir="", threads=1):
        for name in ("stencils_gradient", "kernel_branches", "kernel_branches_gradient"):
            PROGRAMS[name][0](2)  # Imports, and compiles the rules.
        return not all([report(name, given.scale, given.cap) for name in names])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
