"""Measures uop's kernels beside Numba's and Taichi's in one run, and writes a table."""

from __future__ import annotations

import argparse
import importlib
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from loops_problems import PROBLEMS, Problem
from timing import median_seconds

PEERS = ("numba", "taichi")
LIBRARIES = ("uop", *PEERS)
SMALL = 16
"""The `shrink` of a problem whose first call is nearly all compiling."""
CALLS = 1000
"""Tiny calls in one timing, so that the clock's own cost does not count."""
TARGET_MEAN, TARGET_ROW, TARGET_COLD, TARGET_TINY = 0.8, 1.25, 1.5, 10


def kernel_of(library: str, name: str) -> Callable[..., Any]:
    kernel: Callable[..., Any] = getattr(importlib.import_module(f"loops_{library}"), name)
    return kernel


def checked_call(library: str, name: str, problem: Problem) -> Callable[[], Any]:
    """The library's call on its own copy of the inputs, once it has given the right answer."""
    arguments = [np.copy(x) if isinstance(x, np.ndarray) else x for x in problem.arguments]
    call = partial(kernel_of(library, name), *arguments)
    for _ in range(2):  # The second call starts from what the first has left.
        returned = call()
        problem.check(arguments[0] if returned is None else returned, f"{name} in {library}")
    return call


def verdict(ratio: float, target: float | None) -> str:
    if target is None:
        return f"{ratio:.2f} |"
    return f"{ratio:.2f} | {target}, {'met' if ratio <= target else 'MISSED'}"


def row(
    label: str, seconds: dict[str, float], unit: float, ratio: float, target: float | None
) -> str:
    times = " | ".join(f"{seconds[x] / unit:.3g}" if x in seconds else "" for x in LIBRARIES)
    return f"| {label} | {times} | {verdict(ratio, target)} |"


def header(title: str, ratio: str) -> str:
    return f"\n| {title} | uop | Numba | Taichi | {ratio} | target |\n" + "| --- " * 6 + "|"


def steady_report(names: Sequence[str], shrink: int, rounds: int) -> Iterator[str]:
    yield header("float32, in ms", "uop over the faster")
    ratios = []
    for name in names:
        problem = PROBLEMS[name](shrink)
        calls = {library: checked_call(library, name, problem) for library in LIBRARIES}
        seconds = median_seconds(calls, rounds)
        ratios.append(seconds["uop"] / min(seconds[peer] for peer in PEERS))
        yield row(f"{name}: {problem.size}", seconds, 1e-3, ratios[-1], TARGET_ROW)
    yield f"| geometric mean | | | | {verdict(statistics.geometric_mean(ratios), TARGET_MEAN)} |"


def first_call(library: str, name: str) -> None:
    """Print the seconds of this process's first call, and of the import before it."""
    arguments = PROBLEMS[name](SMALL).arguments
    start = time.perf_counter()
    kernel = kernel_of(library, name)
    imported = time.perf_counter()
    kernel(*arguments)
    print(time.perf_counter() - imported, imported - start)


def cold_report(names: Sequence[str], rounds: int) -> Iterator[str]:
    """Taichi starts its runtime in `ti.init`, and uop in the first call, so both sums are shown."""
    # Like the installed libraries, a checkout of uop keeps its bytecode.
    environment = {**os.environ, "UOP_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": ""}
    with_imports = []
    yield header("first call, no cache, in ms", "uop over Taichi")
    for name in names:
        times: dict[str, list[list[float]]] = {library: [] for library in LIBRARIES}
        for library in LIBRARIES * rounds:
            command = [sys.executable, __file__, name, "--first-call", library]
            output = subprocess.check_output(command, env=environment, text=True)
            times[library].append([float(word) for word in output.split()[-2:]])
        calls = {x: statistics.median(call for call, _ in runs) for x, runs in times.items()}
        sums = {x: statistics.median(map(sum, runs)) for x, runs in times.items()}
        yield row(name, calls, 1e-3, calls["uop"] / calls["taichi"], TARGET_COLD)
        with_imports.append(row(name, sums, 1e-3, sums["uop"] / sums["taichi"], None))
    yield header("import and first call, in ms", "uop over Taichi")
    yield from with_imports


def tiny_report(rounds: int) -> Iterator[str]:
    def many_calls(kernel: Callable[..., Any], x: Any) -> None:
        for _ in range(CALLS):
            kernel(x)

    calls = {}
    for library in LIBRARIES:
        kernel, x = kernel_of(library, "double"), np.arange(8, dtype=np.float32)
        kernel(x)
        np.testing.assert_array_equal(x, 2 * np.arange(8), err_msg=library)
        calls[library] = partial(many_calls, kernel, np.zeros(8, np.float32))
    seconds = median_seconds(calls, rounds)
    yield header("warm call, in µs", "uop over serial Numba")
    yield row("8 elements", seconds, CALLS * 1e-6, seconds["uop"] / seconds["numba"], TARGET_TINY)


def report(names: Sequence[str], shrink: int, rounds: int, cold_rounds: int) -> Iterator[str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = ", ".join(f"{name} {version(name)}" for name in (*PEERS, "numpy", "llvmlite"))
    yield f"{cores} cores of {platform.machine()}; {versions}. Only uop checks bounds."
    yield from steady_report(names, shrink, rounds)
    yield from tiny_report(rounds)
    if cold_rounds:
        yield from cold_report(names, cold_rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the rows whose names hold one of these words")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cold-rounds", type=int, default=5, help="0 leaves out first calls")
    parser.add_argument("--shrink", type=int, default=1, help="divides the side of each problem")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks-loops.md"))
    parser.add_argument("--first-call", choices=LIBRARIES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = [x for x in PROBLEMS if not arguments.only or any(w in x for w in arguments.only)]
    if not names:
        parser.error(f"no row holds any of {arguments.only}. The rows: {', '.join(PROBLEMS)}")
    if arguments.first_call:
        first_call(arguments.first_call, names[0])
        return
    lines = []
    for line in report(names, arguments.shrink, arguments.rounds, arguments.cold_rounds):
        print(line, flush=True)
        lines.append(line)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text("\n".join(lines) + "\n")
    print(f"\nWritten to {arguments.output}")


if __name__ == "__main__":
    main()
