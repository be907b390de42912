"""Heat spreads through a square plate whose rows are split across devices or ranks.

python examples/heat.py
python examples/heat.py --devices cpu:0 cpu:1
mpiexec -n 2 python examples/heat.py

The step is written for the whole plate. Each shard gets the row that it lacks from its neighbours.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence

from command_line import add_devices, running

import uop
from uop import Tensor

DIFFUSION = 0.2
"""In cells squared for each step. The scheme is stable up to 0.25."""
WAVES = (2, 3)
"""Half waves of the first temperatures, down and across."""


def first_temperatures(size: int, devices: Sequence[str]) -> Tensor:
    """A standing wave that is 0 at the edges. It is lazy, so each shard computes only its rows."""
    angles = uop.linspace(0, math.pi, size)
    down, across = (uop.sin(waves * angles) for waves in WAVES)
    return (down[:, None] * across).shard(devices, axis=0).realize()


@uop.jit
def step(plate: Tensor) -> None:
    inner = plate[1:-1, 1:-1]
    around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
    inner += DIFFUSION * (around - 4 * inner)


def exact_decay(size: int, steps: int) -> float:
    """The wave keeps its shape, and shrinks by the same factor at each step."""
    bends = sum(4 * math.sin(waves * math.pi / (2 * (size - 1))) ** 2 for waves in WAVES)
    return (1 - DIFFUSION * bends) ** steps


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Solve the heat equation on a split plate.")
    parser.add_argument("--size", type=int, default=512, help="cells along a side (512)")
    parser.add_argument("--steps", type=int, default=1000)
    add_devices(parser)
    parser.add_argument("--output", help="a safetensors file for the last temperatures")
    arguments = parser.parse_args(argv)
    if arguments.size < 5 or arguments.steps < 1:
        parser.error("--size must be at least 5, and --steps at least 1")
    world = uop.world()
    with running():
        plate = first_temperatures(arguments.size, arguments.devices or world.devices())
        before = abs(plate).max().item()
        for _ in range(arguments.steps):
            step(plate)
        decay = abs(plate).max().item() / before  # Every rank reads it, though only one prints.
        if arguments.output:
            uop.save({"plate": plate}, arguments.output)
    if world.rank == 0:
        exact = exact_decay(arguments.size, arguments.steps)
        print(f"the peak has fallen to {decay:.5f} of what it was. Exactly, it is {exact:.5f}")


if __name__ == "__main__":
    main()
