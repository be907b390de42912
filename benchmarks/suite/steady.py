"""Measures a row: each library's first call, its answer, and then turns in interleaved rounds."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from suite.checking import fault, numpy_answer
from suite.libraries import Job
from suite.row import Row
from suite.worker import Worker, WorkerError

TURN = 0.06
HOPELESS = 5
"""A peer that is this many times slower than the best in the first round gets no other turn."""
NO_CACHE = {"UOP_CACHE_DIR": ""}

AVX2 = {
    "UOP_TARGET": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    # Its cache would otherwise give code that was generated for wider vectors, and wrong answers.
    "TORCHINDUCTOR_CACHE_DIR": str(Path("build/inductor-avx2").absolute()),
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c,+bmi,+bmi2",
}
CANNOT_BE_NARROWED = ("tinygrad", "taichi")


class Workers(contextlib.AbstractContextManager["Workers"]):
    """One for each library, started when it is first needed and again after a crash."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._running: dict[str, Worker] = {}

    def __getitem__(self, library: str) -> Worker:
        if library not in self._running or not self._running[library].is_alive:
            self._running[library] = Worker(library, self._variables)
        return self._running[library]

    def __exit__(self, *_: object) -> None:
        for worker in self._running.values():
            worker.close()


def measure(row: Row, workers: Workers, wanted: Collection[str], rounds: int) -> dict[str, Any]:
    """The row's record. A library that fails, or is wrong, has an `error` and no time."""
    job = Job.of(row, row.draw())
    libraries = [x for x in ("uop", *row.peers) if x in wanted and x not in row.too_slow]
    expected = None
    if row.reference == "numpy":
        expected = numpy_answer(job)
    else:
        libraries = ["torch", *(x for x in libraries if x != "torch")]

    found: dict[str, dict[str, Any]] = {}
    for library in libraries:
        try:
            start = workers[library].ask("start", job)
        except WorkerError as error:
            found[library] = {"error": str(error)}
            continue
        if library == row.reference == "torch":
            expected = start.answer
        wrong = (
            "unchecked: PyTorch failed" if expected is None else fault(row, start.answer, expected)
        )
        found[library] = (
            {"error": wrong} if wrong else {"first": start.first_call, "peak": start.peak}
        )
    _take_turns(found, workers, rounds)
    for library in libraries:
        with contextlib.suppress(WorkerError):
            workers[library].ask("finish")

    return {
        "kind": row.kind,
        "size": row.size,
        "flops": row.flops,
        "read": sum(x.nbytes for x in job.inputs) if row.read is None else row.read,
        "written": 4 * sum(x.size for x in expected or ()),  # No result is narrower.
        "too_slow": [x for x in row.too_slow if x in row.peers],
        "libraries": found,
    }


def _take_turns(found: dict[str, dict[str, Any]], workers: Workers, rounds: int) -> None:
    turns: dict[str, list[float]] = {x: [] for x, record in found.items() if "error" not in record}
    playing = list(turns)
    for number in range(rounds):
        for library in playing:
            try:
                turns[library].append(workers[library].ask("time", TURN))
            except WorkerError as error:
                found[library] = {"error": str(error)}
                del turns[library]
        playing = [x for x in playing if x in turns]
        if number == 0 and playing:
            best = min(turns[x][0] for x in playing)
            peers = [x for x in playing if x != "uop"]
            rival = min(peers, key=lambda x: turns[x][0], default=None)
            playing = [x for x in playing if x in ("uop", rival) or turns[x][0] <= HOPELESS * best]
    for library, times in turns.items():
        if times:
            found[library] |= {"seconds": statistics.median(times), "turns": times}
