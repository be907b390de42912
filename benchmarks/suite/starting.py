"""What needs a new process: first calls, imports, and how compiling and memory grow."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from suite.results import Record
from suite.row import Row, by, normal
from suite.rows import attention
from suite.steady import NO_CACHE, Workers, measure
from suite.worker import environment

IMPORTS = {
    "uop": "import uop; assert (uop.asarray([1.0, 2.0]) + 1).tolist() == [2, 3]",
    "torch": "import torch",
}
WARM_UP = Row("warm-up", "", "matmul", (normal(8, 8),) * 2, peers=("torch",))


def _once(row: Row, library: str, variables: dict[str, str], *, warm_up: bool = False) -> Record:
    with Workers(variables) as workers:
        if warm_up:
            measure(WARM_UP, workers, [library], rounds=0)
        record: Record = measure(row, workers, [library], rounds=0)["libraries"][library]
    return record


def _median_of_first_calls(runs: list[Record]) -> Record:
    failed = next((run for run in runs if "error" in run), None)
    return failed or {"seconds": statistics.median(run["first"] for run in runs)}


def first_calls(row: Row, rounds: int) -> Record:
    """With the library imported and the inputs in place. JAX has no cache unless it is asked."""
    runs: dict[str, list[Record]] = {"cold": [], "warm": [], "jax": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "warm"):
                runs[state].append(_once(row, "uop", {"UOP_CACHE_DIR": cache}))
        runs["jax"].append(_once(row, "jax", {}))
    return {name: _median_of_first_calls(found) for name, found in runs.items()}


def _seconds_of(code: str, cache: str) -> float:
    timed = f"import time; t = time.perf_counter(); {code}; print(time.perf_counter() - t)"
    variables = environment({"UOP_CACHE_DIR": cache})
    return float(subprocess.check_output([sys.executable, "-c", timed], env=variables))


def imports(rounds: int) -> Record:
    runs: dict[str, list[float]] = {"cold": [], "warm": [], "torch": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name, times in runs.items():
                times.append(_seconds_of(IMPORTS.get(name, IMPORTS["uop"]), cache))
    return {name: {"seconds": statistics.median(times)} for name, times in runs.items()}


def growth(shrink: int) -> Iterator[tuple[str, Record]]:
    """A first call of a graph, and of one 10 times as large, once the compiler is loaded."""
    layers = (normal(16, 32), normal(192, 192, scale=0.1))
    for name, program, inputs, steps in (
        ("one long kernel", "long_chain", (normal(4096),), 100),
        ("many layers", "many_layers", layers, 8),
    ):
        record, small = {}, -(-steps // shrink)
        for label, count in (("small", small), ("large", 10 * small)):
            row = Row(name, "", program, inputs, settings={"steps": count}, tolerance=1e-3)
            record[label] = {"size": f"{count} steps"} | _once(row, "uop", NO_CACHE, warm_up=True)
        yield name, record


def attention_memory(shrink: int) -> Iterator[tuple[str, Record]]:
    for length in (2048 // shrink, 8192 // shrink):
        row = attention("attention", 4, length)
        with Workers(NO_CACHE) as workers:
            measure(WARM_UP, workers, ("uop", "torch"), rounds=0)
            found = measure(row, workers, ("uop", "torch"), rounds=0)["libraries"]
        yield by(4, length, 64), {"length": length, **found}
