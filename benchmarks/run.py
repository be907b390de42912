"""Measures uop beside NumPy, PyTorch and JAX in one run, and writes a table."""

from __future__ import annotations

import argparse
import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from decoding import decoding_report
from timing import median_seconds
from workloads import WORKLOADS, Workload

import uop

PEERS = ("numpy", "torch", "jax")


def contenders(workload: Workload, arrays: list[Any]) -> dict[str, Callable[[], Any]]:
    """Each library's call, on its own copy of the inputs, returning when the result is ready."""
    ours, our_inputs = uop.jit(workload.uop), [uop.asarray(a) for a in arrays]
    compiled, jax_inputs = jax.jit(workload.jax), [jax.device_put(a.copy()) for a in arrays]
    torch_inputs = [torch.tensor(a) for a in arrays]
    return {
        "uop": lambda: ours(*our_inputs).realize(),
        "numpy": lambda: workload.numpy(*arrays),
        "torch": lambda: workload.torch(*torch_inputs),
        "jax": lambda: compiled(*jax_inputs).block_until_ready(),
    }


def measure(workload: Workload, rounds: int) -> str:
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) for shape in workload.shapes]
    calls = contenders(workload, arrays)
    expected = workload.numpy(*[a.astype(np.float64) for a in arrays])
    for name, call in calls.items():
        tolerance = 1e-5 * float(np.abs(expected).max())
        np.testing.assert_allclose(np.asarray(call()), expected, 1e-4, tolerance, err_msg=name)

    seconds = median_seconds(calls, rounds)
    peer = workload.against if workload.against in PEERS else min(PEERS, key=seconds.__getitem__)
    ratio = seconds["uop"] / seconds[peer]
    times = " | ".join(f"{1e3 * seconds[name]:.3g}" for name in calls)
    verdict = ""
    if workload.target is not None:
        verdict = f"{workload.target}, {'met' if ratio <= workload.target else 'MISSED'}"
    return f"| {workload.name} | {times} | {ratio:.2f} of {peer} | {verdict} |"


def machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = ", ".join(f"{name} {version(name)}" for name in (*PEERS, "transformers", "llvmlite"))
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{cores} cores of {platform.machine()} with {capability}; {versions}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the rows whose names hold one of these words")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks.md"))
    arguments = parser.parse_args()
    lines: list[str] = []

    def emit(*new: str) -> None:
        lines.extend(new)
        print(*new, sep="\n", flush=True)

    def is_wanted(name: str) -> bool:
        return not arguments.only or any(word in name for word in arguments.only)

    emit(machine(), "")
    emit(
        "| float32, in ms | uop | NumPy | PyTorch | JAX | uop's time | target |", "| --- " * 7 + "|"
    )
    with torch.inference_mode():
        for workload in WORKLOADS:
            if is_wanted(workload.name):
                emit(measure(workload, arguments.rounds))
        if is_wanted("gpt2"):
            emit("", *decoding_report(arguments.rounds))
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text("\n".join(lines) + "\n")
    print(f"\nWritten to {arguments.output}")


if __name__ == "__main__":
    main()
