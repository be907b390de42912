"""Trains a network to tell spirals apart, with each batch split across devices or ranks.

python examples/data_parallel.py
python examples/data_parallel.py --devices cpu:0 cpu:1
mpiexec -n 2 python examples/data_parallel.py --checkpoint run.safetensors

The losses do not depend on the split, and a run that one split saved goes on with any other.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from command_line import InputError, add_devices, running

import uop
import uop.nn.functional as F
from uop import Tensor, nn, optim

ARMS = 3
SAVE_EVERY = 50


def draw_batch(size: int, devices: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Points, and the arm that each is on. Draws are lazy, so each shard makes only its own."""
    arms = uop.random.randint(0, ARMS, size).shard(devices, axis=0)
    radius = uop.random.uniform(size, low=0.1).shard(devices, axis=0)
    angle = math.tau * (arms / ARMS + radius) + uop.random.normal(size, std=0.2)
    return uop.stack([radius * uop.cos(angle), radius * uop.sin(angle)], axis=1), arms


def train(
    devices: Sequence[str], steps: int, batch: int, width: int, checkpoint: Path | None = None
) -> Iterator[tuple[int, float]]:
    """The number and the loss of each step, from the checkpoint on if there is one."""
    uop.random.seed(0)
    hidden = [nn.Linear(2, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Dropout(0.1)]
    model = nn.Sequential(*hidden, nn.Linear(width, ARMS))
    model.shard(devices)  # Each shard has a copy of the weights.
    optimizer = optim.AdamW(model.parameters(), lr=0.01)

    @uop.jit
    def learn() -> Tensor:
        points, arms = draw_batch(batch, devices)
        loss = F.cross_entropy(model(points), arms)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    done = 0
    if checkpoint and checkpoint.exists():
        saved = uop.load(checkpoint)
        if saved.keys() != {"model", "optimizer", "random", "step"}:
            raise InputError(f"{checkpoint} is no checkpoint of this example. Name another file.")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        uop.random.set_state(saved["random"])
        done = saved["step"]
    for step in range(done + 1, steps + 1):
        loss = learn().item()
        if checkpoint and (step % SAVE_EVERY == 0 or step == steps):
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            uop.save(state | {"random": uop.random.get_state(), "step": step}, checkpoint)
        yield step, loss


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train with each batch split.")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch", type=int, default=1024, help="points in all shards together")
    parser.add_argument("--width", type=int, default=256)
    add_devices(parser)
    parser.add_argument("--checkpoint", type=Path, help="a file to go on from, and to save to")
    arguments = parser.parse_args(argv)
    steps, batch, width = arguments.steps, arguments.batch, arguments.width
    if min(steps, batch, width) < 1:
        parser.error("--steps, --batch and --width must be at least 1")
    world = uop.world()
    devices = arguments.devices or world.devices()
    with running():
        for step, loss in train(devices, steps, batch, width, arguments.checkpoint):
            if world.rank == 0 and (step % SAVE_EVERY == 0 or step == steps):
                print(f"step {step}: loss {loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
