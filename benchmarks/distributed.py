"""Data-parallel training on one and two ranks, beside PyTorch's DistributedDataParallel on Gloo.

Each rank has one thread. The tables are those of docs/distributed.md: what was measured, and what
follows from it for up to 64 ranks. Both libraries run one source, and must give the same losses.
"""

from __future__ import annotations

import argparse
import importlib
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from from_examples import EXAMPLES

BATCH, CONTEXT = 64, 128
WARM_UP = 3
PREDICTED = (2, 4, 16, 64)
NETWORKS = {
    "1 Gb/s, 50 µs": (1e9 / 8, 50e-6),
    "10 Gb/s, 20 µs": (10e9 / 8, 20e-6),
    "100 Gb/s, 2 µs": (100e9 / 8, 2e-6),
}
"""Bytes each second, and seconds of latency, on each rank's own link."""
TENSOR_BYTES = 512 << 20
TIME_LIMIT = 300

Found = dict[str, Any]


def _model(library: str, depth: int) -> tuple[Any, Callable[..., Any]]:
    """The examples' transformer, with the same weights in each library, and its loss."""
    module, networks = importlib.import_module(library), {"__name__": "networks"}
    exec((EXAMPLES / "networks.py").read_text().replace("uop", library), networks)
    model, rng = networks["Transformer"](depth=depth), np.random.default_rng(0)
    shapes = sorted((name, tuple(x.shape)) for name, x in model.named_parameters())
    model.load_state_dict(
        {
            name: module.asarray(rng.standard_normal(shape, np.float32) / 10)
            for name, shape in shapes
        }
    )

    def loss_of(scores: Any, labels: Any) -> Any:
        return networks["F"].cross_entropy(scores.reshape(-1, scores.shape[-1]), labels.reshape(-1))

    return model, loss_of


def _batch(size: int) -> Any:
    return np.random.default_rng(1).integers(0, 256, (2, size, CONTEXT))


def _timed(step: Callable[[], float], steps: int) -> Found:
    losses, times = [step() for _ in range(WARM_UP)], []
    for _ in range(steps):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return {"losses": losses, "seconds": statistics.median(times)}


def train_uop(arguments: argparse.Namespace) -> Found:
    import uop
    from uop_mpi.transport import PACKED_BELOW

    (model, loss_of), devices = _model("uop", arguments.depth), uop.world().devices()
    batch = [uop.asarray(half) for half in _batch(arguments.batch)]
    if len(devices) > 1:  # One rank runs the plain program, so sharding's own cost counts.
        model.shard(devices)
        batch = [half.shard(devices, axis=0).realize() for half in batch]
    optimizer = uop.optim.AdamW(model.parameters(), fused=True)

    @uop.jit
    def step(tokens: uop.Tensor, labels: uop.Tensor) -> uop.Tensor:
        loss = loss_of(model(tokens), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    found = _timed(lambda: step(*batch).item(), arguments.steps)
    with uop.profile() as profile:
        step(*batch).item()
    kinds = {transfer.kind for transfer in profile.transfers}
    assert kinds <= {"all-reduce"}, f"the prediction knows only all-reduces, not {kinds}"
    messages: Counter[object] = Counter()
    for transfer in profile.transfers:  # The small ones of a bucket, which start together, are one.
        messages[transfer.start if transfer.bytes < PACKED_BELOW else object()] += transfer.bytes
    return found | {"messages": list(messages.values())}


def train_torch(arguments: argparse.Namespace) -> Found:
    import torch
    import torch.distributed as distributed
    from mpi4py import MPI

    rank, ranks = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    torch.set_num_threads(1)
    model, loss_of = _model("torch", arguments.depth)
    if ranks > 1:
        distributed.init_process_group("gloo", arguments.meeting, rank=rank, world_size=ranks)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens, labels = (torch.asarray(half).chunk(ranks)[rank] for half in _batch(arguments.batch))

    def step() -> float:
        loss = loss_of(model(tokens), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    found = _timed(step, arguments.steps)
    if ranks > 1:
        distributed.destroy_process_group()
    return found | {"losses": list(np.mean(MPI.COMM_WORLD.allgather(found["losses"]), axis=0))}


def _peak_bytes() -> int:
    return int(re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def hold_tensor(arguments: argparse.Namespace) -> Found:
    import uop

    def total(nbytes: int) -> float:
        x = uop.random.uniform((nbytes // 4096, 1024)).shard(uop.world().devices(), axis=0)
        return x.realize().sum().item()

    total(1 << 20)
    before = _peak_bytes()
    total(TENSOR_BYTES)
    return {"bytes": _peak_bytes() - before}


TASKS = {"uop": train_uop, "torch": train_torch, "memory": hold_tensor}


def launch(task: str, ranks: int, arguments: argparse.Namespace, batch: int = BATCH) -> Found:
    """What the first rank found."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {"UOP_THREADS": "1", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        command = [shutil.which("mpiexec", path=folders), "-n", ranks, sys.executable, __file__]
        command += ["--task", task, "--batch", batch, "--meeting", Path(folder, "gloo").as_uri()]
        command += ["--depth", arguments.depth, "--steps", arguments.steps]
        output = subprocess.check_output(
            list(map(str, command)), env=os.environ | variables, text=True, timeout=TIME_LIMIT
        )
    return json.loads(output.splitlines()[-1])


def all_reduce_seconds(nbytes: int, ranks: int, bandwidth: float, latency: float) -> float:
    """A reduce-scatter by halving, and then an all-gather by doubling."""
    return 2 * math.log2(ranks) * latency + 2 * (ranks - 1) / ranks * nbytes / bandwidth


def _verdict(target: str, is_met: bool) -> str:
    return f"{target}, {'met' if is_met else 'MISSED'}"


def report(arguments: argparse.Namespace) -> Iterator[str]:
    runs: dict[tuple[str, int], list[Found]] = {}
    for _ in range(arguments.rounds):  # In turns, so that a noisy machine treats them alike.
        for job in (("uop", 1), ("torch", 1), ("uop", 2), ("torch", 2)):
            runs.setdefault(job, []).append(launch(*job, arguments))
    for job, found in runs.items():
        wanted = runs["torch", 1][0]["losses"]
        np.testing.assert_allclose(found[0]["losses"], wanted, rtol=1e-3, err_msg=str(job))
    one, their_one, two, their_two = (
        statistics.median(x["seconds"] for x in found) for found in runs.values()
    )
    yield (
        f"| a step of {BATCH} x {CONTEXT} tokens | uop | PyTorch | target |\n" + "| --- " * 4 + "|"
    )
    yield f"| 1 rank, ms | {one * 1e3:.0f} | {their_one * 1e3:.0f} | |"
    verdict = _verdict("no longer than PyTorch", two <= their_two)
    yield f"| 2 ranks, ms | {two * 1e3:.0f} | {their_two * 1e3:.0f} | {verdict} |"
    verdict = _verdict("1.7", one / two >= 1.7)
    yield f"| speed-up | {one / two:.2f} | {their_one / their_two:.2f} | {verdict} |"

    yield f"\n| ranks | a rank's peak for a tensor of {TENSOR_BYTES >> 20} MiB |\n| --- | --- |"
    for ranks in (1, 2, 4):
        yield f"| {ranks} | {launch('memory', ranks, arguments)['bytes'] / 2**20:.0f} MiB |"

    sizes = runs["uop", 2][0]["messages"]
    yield f"\nA prediction. A step has {len(sizes)} all-reduces, of {sum(sizes) / 1e6:.2f} MB.\n"
    yield f"| ranks | compute, measured | {' | '.join(NETWORKS)} |"
    yield "| --- " * (2 + len(NETWORKS)) + "|"
    for ranks in PREDICTED:
        compute = launch("uop", 1, arguments, BATCH // ranks)["seconds"]
        steps = (
            compute + sum(all_reduce_seconds(nbytes, ranks, *network) for nbytes in sizes)
            for network in NETWORKS.values()
        )
        cells = " | ".join(f"{step * 1e3:.1f} ms, {one / step:.1f}x" for step in steps)
        yield f"| {ranks} | {compute * 1e3:.1f} ms | {cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=7, help="that are timed in each round")
    parser.add_argument("--depth", type=int, default=4, help="the transformer's layers")
    parser.add_argument("--task", choices=TASKS, help=argparse.SUPPRESS)
    parser.add_argument("--batch", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--meeting", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.task is None:
        for line in report(arguments):
            print(line, flush=True)
        return
    found = TASKS[arguments.task](arguments)
    from mpi4py import MPI

    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))


if __name__ == "__main__":
    main()
