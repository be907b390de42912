"""Measures uop beside tinygrad on the first OpenCL device, and writes a table."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tinygrad
from timing import median_seconds
from workloads import WORKLOADS, Function, Workload

import uop

TARGET = 0.7
"""The most that the geometric mean of uop's time over tinygrad's may be."""

TINYGRAD: dict[str, Function] = {
    "matmul": lambda a, b: a @ b,
    "linear with GELU": lambda x, w, b: x.linear(w.T, b).gelu(approximate="none"),
    "attention": lambda q, k, v: q.scaled_dot_product_attention(k, v),
    "GELU": lambda x: x.gelu(approximate="none"),
    "GELU (tanh)": lambda x: x.gelu(approximate="tanh"),
    "softmax": lambda x: x.softmax(-1),
    "layer norm": lambda x, w, b: x.layernorm() * w + b,
    "sum": lambda x: x.sum(),
    "column sums": lambda x: x.sum(axis=0),
}
"""By a workload's name without its sizes."""


def kind_of(workload: Workload) -> str:
    return workload.name.rpartition(" ")[0]


def contenders(workload: Workload, arrays: list[Any]) -> dict[str, Callable[[], Any]]:
    """Each library's compiled call, on inputs that are on the device, until the result is ready."""
    ours, our_inputs = uop.jit(workload.uop), [uop.asarray(a, device="opencl") for a in arrays]
    function = TINYGRAD[kind_of(workload)]
    theirs = tinygrad.TinyJit(lambda *inputs: function(*inputs).realize())
    their_inputs = [tinygrad.Tensor(a, device="CL").realize() for a in arrays]

    def run_ours() -> Any:
        result = ours(*our_inputs).realize()
        uop.synchronize()
        return result

    def run_theirs() -> Any:
        result = theirs(*their_inputs)
        tinygrad.Device["CL"].synchronize()
        return result

    return {"uop": run_ours, "tinygrad": run_theirs}


def measure(workload: Workload, rounds: int) -> dict[str, float]:
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) for shape in workload.shapes]
    calls = contenders(workload, arrays)
    expected = workload.numpy(*[a.astype(np.float64) for a in arrays])
    tolerance = 1e-5 * float(np.abs(expected).max())
    for name, call in calls.items():
        for _ in range(3):  # tinygrad runs once, records once, and then replays.
            np.testing.assert_allclose(call().numpy(), expected, 1e-4, tolerance, err_msg=name)
    return median_seconds(calls, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the rows whose names hold one of these words")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("build/opencl.md"))
    arguments = parser.parse_args()
    named = [w for w in WORKLOADS if any(word in w.name for word in arguments.only or [""])]
    workloads = [workload for workload in named if kind_of(workload) in TINYGRAD]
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
        emit(f"| {workload.name} | {times} | {ratios[-1]:.2f} |")
    mean = statistics.geometric_mean(ratios)
    verdict = "met" if mean <= TARGET else "MISSED"
    emit("", f"The geometric mean is {mean:.2f}. The target is {TARGET}: {verdict}.")
    if left_out := [workload.name for workload in named if workload not in workloads]:
        emit(f"Left out, as they are not written for tinygrad: {', '.join(left_out)}.")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text("\n".join(lines) + "\n")
    print(f"\nWritten to {arguments.output}")


if __name__ == "__main__":
    main()
