"""The machine's limits, and the least time that they allow a row.

A limit is the best rate that anything reached in the run: a probe, or any library on any row.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from suite.results import Record, Results, seconds_of
from suite.row import Row, uniform
from suite.steady import Workers, measure

WORKING_SETS = tuple(2**power for power in range(19, 28))
MAIN_MEMORY = 2**28
"""The working set at which `measure_limits` reads, or more."""
PROBES = {"reads": ("total", 4), "copies": ("negated", 8)}
"""A program, and the bytes that it moves for each element."""


def probe(rounds: int, shrink: int) -> Iterator[tuple[str, Record]]:
    with Workers({}) as workers:
        for name, (program, moved) in PROBES.items():
            for nbytes in WORKING_SETS[: math.ceil(len(WORKING_SETS) / shrink)]:
                row = Row(name, "", program, (uniform(nbytes // moved),), peers=("torch",))
                yield f"{name} {nbytes}", measure(row, workers, ("uop", "torch"), rounds)
        yield "peak", workers["uop"].ask("limits")


def moved(row: Record) -> float:
    return float(row["read"] + row["written"])


def _writes(row: Record) -> bool:
    """Reads and writes together may be faster than reads alone, so each has its own limit."""
    return bool(row["written"] > row["read"] / 10)


class Limits:
    def __init__(self, results: Results) -> None:
        probes = dict(results["limits"])
        peak = probes.pop("peak")
        rows = [row for row in results["rows"].values() if seconds_of(row)]
        # A convolution or a model may be done with fewer operations than the plain algorithm's.
        products = [row for row in rows if row["kind"] == "matmuls"]
        self.flops = max([peak["flops"], *(row["flops"] / _best(row) for row in products)])
        self.rates: dict[bool, dict[float, float]] = {False: {}, True: {}}
        for row in filter(seconds_of, probes.values()):
            self.rates[_writes(row)][moved(row)] = moved(row) / _best(row)
        self.rates[False][MAIN_MEMORY] = peak["bandwidth"]
        self._reached = [(_writes(row), moved(row), moved(row) / _best(row)) for row in rows]

    def bandwidth(self, nbytes: float, *, writes: bool) -> float:
        """What was reached with a larger working set can be reached with this one."""
        sizes, rates = zip(*sorted(self.rates[writes].items()), strict=True)
        probed = float(np.interp(math.log(nbytes), np.log(sizes), rates))
        reached = (x for kind, size, x in self._reached if kind == writes and size >= nbytes)
        return max([probed, *reached])

    def share(self, row: Record, library: str) -> float:
        """Of the speed that the limit allows."""
        return self._least(row)[0] / seconds_of(row)[library]

    def name(self, row: Record) -> str:
        return self._least(row)[1]

    def _least(self, row: Record) -> tuple[float, str]:
        memory = moved(row) / self.bandwidth(moved(row), writes=_writes(row))
        seconds, name = max((memory, "memory"), (row["flops"] / self.flops, "arithmetic"))
        return min(seconds, _best(row)), name


def _best(row: Any) -> float:
    return min(seconds_of(row).values())
