"""Learns to steer a crane by gradient descent through its simulation.

A load hangs from a trolley on a springy rope. The trolley must carry it over a hill and bring it
to a stop on a target, in three seconds. The control is the trolley's acceleration at each step.

    pip install ".[examples]"
    python examples/learn_control.py --output learn_control.png
"""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from command_line import add_device, add_output, running
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import NDArray

import uop
from uop import Tensor

History: TypeAlias = uop.Array[uop.float32, 3]
"""A position or a velocity, for each step and each point."""

POINTS = 9  # The trolley is the first, and the load is the last.
LINK = 0.125
STIFFNESS, DAMPING, GRAVITY = 2000.0, 4.0, 9.81
LOAD_MASS = 2.0
DT = 0.01
START, TARGET = (0.0, 1.7), (3.0, 0.5)
HILL, HILL_RADIUS, CLEARANCE = (1.5, 0.0), 0.9, 0.15


def pull(x: History, v: History, t: int, i: int, j: int) -> Any:
    """The force with which point j acts on its neighbour i."""
    span = x[t, j] - x[t, i]
    length = np.linalg.norm(span)
    direction = span / length
    parting = np.dot(v[t, j] - v[t, i], direction)
    return (STIFFNESS * (length - LINK) + DAMPING * parting) * direction


@uop.kernel
def advance(x: History, v: History, control: uop.Array[uop.float32, 2], t: int) -> None:
    for i in uop.parallel(x.shape[1]):
        if i == 0:
            acceleration = control[t].copy()
        else:
            force = pull(x, v, t, i, i - 1)
            if i < POINTS - 1:
                force += pull(x, v, t, i, i + 1)
            else:
                force /= LOAD_MASS
            acceleration = force - np.array([0.0, GRAVITY])
        velocity = v[t, i] + DT * acceleration
        v[t + 1, i] = velocity
        x[t + 1, i] = x[t, i] + DT * velocity


@uop.kernel
def intrusion(x: History) -> uop.float32:
    """How far the rope comes too near to the hill, squared and summed over time."""
    total = 0.0
    for t, i in uop.parallel(x.shape[0], x.shape[1]):
        depth = HILL_RADIUS + CLEARANCE - math.hypot(x[t, i, 0] - HILL[0], x[t, i, 1] - HILL[1])
        if depth > 0:
            total += depth * depth
    return total


def hanging_rope() -> NDArray[np.float32]:
    """Each link is stretched by the weight below it."""
    below = LOAD_MASS + np.arange(POINTS - 2, -1, -1)
    drops = np.cumsum([0, *(LINK + GRAVITY * below / STIFFNESS)])
    return np.stack([np.full(POINTS, START[0]), START[1] - drops], axis=1).astype(np.float32)


def simulate(control: Tensor) -> tuple[Tensor, Tensor]:
    steps = len(control)
    x, v = uop.zeros((steps + 1, POINTS, 2)), uop.zeros((steps + 1, POINTS, 2))
    x[0] = hanging_rope()
    for t in range(steps):
        advance(x, v, control, t)
    return x, v


def loss_of(control: Tensor) -> Tensor:
    x, v = simulate(control)
    miss = ((x[-1, -1] - uop.asarray(TARGET)) ** 2).sum()
    return miss + 0.3 * (v[-1] ** 2).mean() + intrusion(x) * 0.2 + 1e-4 * (control**2).mean()


def learn(steps: int, iterations: int) -> tuple[Tensor, list[float]]:
    control = uop.zeros((steps, 2))
    mean, square = uop.zeros_like(control), uop.zeros_like(control)

    @uop.jit
    def adam(rate: float, count: int) -> Tensor:
        loss, gradient = uop.value_and_grad(loss_of)(control)
        mean[...] += 0.1 * (gradient - mean)
        square[...] += 0.01 * (gradient**2 - square)
        scale = uop.sqrt(square / (1 - 0.99**count)) + 1e-8
        control[...] -= rate * mean / (1 - 0.9**count) / scale
        return loss

    rates = 0.1 * np.cos(np.linspace(0, 1.2, iterations))
    return control, [adam(rate, count).item() for count, rate in enumerate(rates.tolist(), 1)]


def draw(x: NDArray[np.float32], losses: Sequence[float], path: Path) -> None:
    figure = Figure(figsize=(12, 4.5))
    scene, curve = figure.subplots(1, 2, width_ratios=(3, 2))
    scene.add_patch(Circle(HILL, HILL_RADIUS, color="0.85"))
    for t in np.linspace(0, len(x) - 1, 16).round().astype(int):
        color = colormaps["viridis"](t / len(x))
        scene.plot(*x[t].T, "-", color=color, linewidth=1)
        scene.plot(*x[t, 0], "s", *x[t, -1], "o", color=color)
    scene.plot(*x[:, 0].T, ":", color="0.4", label="trolley")
    scene.plot(*x[:, -1].T, "-", color="0.4", label="load")
    scene.plot(*TARGET, "x", color="red", markersize=14, label="target")
    scene.set(aspect="equal", ylim=(0, None), xlabel="x (m)", ylabel="height (m)")
    scene.set_title(f"The learnt path: {len(x) - 1} steps, from dark to light")
    scene.legend(loc="lower center", ncols=3)
    curve.semilogy(losses)
    curve.set(xlabel="iteration", ylabel="loss", title="Gradient descent through the simulation")
    figure.tight_layout()
    figure.savefig(path, dpi=110)


def main(argv: Sequence[str] | None = None) -> list[float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300, help=f"of {DT} s each")
    parser.add_argument("--iterations", type=int, default=250)
    add_output(parser, "learn_control.png")
    add_device(parser)
    arguments = parser.parse_args(argv)
    if min(arguments.steps, arguments.iterations) < 1:
        parser.error("--steps and --iterations must be at least 1")
    with running(arguments.device):
        control, losses = learn(arguments.steps, arguments.iterations)
        x = simulate(control)[0].numpy()
        draw(x, losses, arguments.output)
    miss = math.dist(x[-1, -1], TARGET)
    print(f"loss {losses[0]:.4g} -> {losses[-1]:.4g}; the load ends {miss:.3f} m from the target")
    print(f"saved {arguments.output}")
    return losses


if __name__ == "__main__":
    main()
