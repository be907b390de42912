"""Measures uop beside tinygrad on the first OpenCL device, and writes a table."""

from __future__ import annotations

import argparse
import statistics
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tinygrad
from suite.checking import fault, numpy_answer
from suite.libraries import Job, in_tinygrad, in_uop
from suite.row import Row
from suite.rows import all_rows
from suite.worker import CHECKED_CALL
from timing import median_seconds

import uop

TARGET = 0.7
"""The most that the geometric mean of uop's time over tinygrad's may be."""
KINDS = ("elementwise", "reductions", "matmuls", "attention", "layers")


def measure(row: Row, rounds: int) -> dict[str, float]:
    """Each library's compiled call, on inputs that are on the device, until the result is ready."""
    job = Job.of(row, row.draw())
    with uop.options(device="opencl"):
        ours = in_uop(job)

    def until_done() -> Any:
        result = ours.call()
        uop.synchronize()
        return result

    contenders = {"uop": ours._replace(call=until_done), "tinygrad": in_tinygrad(job, "CL")}
    expected = numpy_answer(job)
    for name, (call, read) in contenders.items():
        for _ in range(CHECKED_CALL):
            if wrong := fault(row, read(call()), expected):
                raise AssertionError(f"{row.name} in {name} is {wrong}")
    return median_seconds({name: x.call for name, x in contenders.items()}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the rows whose names hold one of these words")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="divides the sizes")
    parser.add_argument("--output", type=Path, default=Path("build/opencl.md"))
    arguments = parser.parse_args()
    rows = [x for x in all_rows(arguments.shrink) if x.kind in KINDS and x.form == "traced"]
    workloads = [x for x in rows if any(word in x.name for word in arguments.only or [""])]
    if not workloads:
        parser.error(f"no workload has any of {arguments.only} in its name")
    lines: list[str] = []

    def emit(*new: str) -> None:
        lines.extend(new)
        print(*new, sep="\n", flush=True)

    emit(
        f"{tinygrad.Device['CL'].device_name}; tinygrad {version('tinygrad')}, with no search.", ""
    )
    emit("| float32, in ms | uop | tinygrad | uop's time |", "| --- " * 4 + "|")
    ratios = []
    for workload in workloads:
        seconds = measure(workload, arguments.rounds)
        ratios.append(seconds["uop"] / seconds["tinygrad"])
        times = " | ".join(f"{1e3 * time:.3g}" for time in seconds.values())
        emit(f"| {workload.name} ({workload.size}) | {times} | {ratios[-1]:.2f} |")
    mean = statistics.geometric_mean(ratios)
    verdict = "met" if mean <= TARGET else "MISSED"
    emit("", f"The geometric mean is {mean:.2f}. The target is {TARGET}: {verdict}.")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text("\n".join(lines) + "\n")
    print(f"\nWritten to {arguments.output}")


if __name__ == "__main__":
    main()
