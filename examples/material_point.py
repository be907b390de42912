"""Drops jelly and a snowball into a breaking dam, by the material point method.

Particles carry the matter. Each step spreads their momentum and stress over a grid, moves the
grid, and reads the motion back. The transfers are those of the moving least squares variant
(MLS-MPM), with quadratic B-splines. The box is 1 m wide, and everything has unit density.

    pip install ".[examples]"
    python examples/material_point.py --output material_point.gif
"""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from command_line import add_device, add_output, running
from numpy.typing import NDArray
from PIL import Image

import uop

Floats = NDArray[np.float32]
Scalars: TypeAlias = uop.Array[uop.float32, 1]
Vectors: TypeAlias = uop.Array[uop.float32, 2]
Matrices: TypeAlias = uop.Array[uop.float32, 3]
Kinds: TypeAlias = uop.Array[uop.uint8, 1]
Grid: TypeAlias = uop.Array[uop.float32, 3]
"""At each node, momentum or velocity along x and y, and then mass."""

WATER, JELLY, SNOW = range(3)
PALETTE = ((60, 140, 230), (240, 90, 100), (245, 245, 250), (20, 24, 36))  # The last is the air.

GRAVITY = 9.81
WATER_BULK = 400.0
JELLY_SHEAR, JELLY_BULK = 12.0, 60.0
SNOW_SHEAR, SNOW_BULK = 200.0, 200.0
SNOW_STRETCHES = (0.975, 1.005)  # Beyond these, snow packs or breaks for good.
SNOW_HARDENING, SNOW_HARDEST = 8.0, 3.0
FASTEST_WAVE = math.sqrt(SNOW_HARDEST * (2 * SNOW_SHEAR + SNOW_BULK))
WALL = 3  # Nodes, on each side.
FRAME_TIME = 0.02


def elastic_stress(u: Any, stretches: Any, shear: float, bulk: float) -> Any:
    """Kirchhoff's stress, linear in the logarithmic strain along the columns of u."""
    strain = np.log(stretches)
    return u @ np.diag(2 * shear * strain + bulk * strain.sum()) @ u.T


def respond(kind: int, trial: Any, packing: float) -> tuple[Any, Any, float]:
    """The stress under a trial deformation, the elastic part of it, and the new packing."""
    if kind == WATER:  # It remembers only its volume, and cannot be pulled on.
        volume = min(np.linalg.det(trial), 1.0)
        return WATER_BULK * (volume - 1) * np.eye(2), math.sqrt(volume) * np.eye(2), packing
    u, stretches, vh = np.linalg.svd(trial)
    if kind == JELLY:
        return elastic_stress(u, stretches, JELLY_SHEAR, JELLY_BULK), trial, packing
    kept = np.clip(stretches, SNOW_STRETCHES[0], SNOW_STRETCHES[1])
    packing += np.log(kept / stretches).sum()
    hardness = min(math.exp(SNOW_HARDENING * packing), SNOW_HARDEST)
    stress = hardness * elastic_stress(u, kept, SNOW_SHEAR, SNOW_BULK)
    return stress, u @ np.diag(kept) @ vh, packing


def stencil(position: Any, cells: int) -> tuple[int, int, Any, Any]:
    """The node nearest to a particle, the way from it in cells, and weights by offset and axis."""
    nearest = np.floor(position * cells + 0.5)
    away = position * cells - nearest
    weights = np.stack(((away - 0.5) ** 2 / 2, 0.75 - away**2, (away + 0.5) ** 2 / 2))
    return int(nearest[0]), int(nearest[1]), away, weights


@uop.kernel(default_float=uop.float32)
def particles_to_grid(
    grid: Grid,
    kinds: Kinds,
    x: Vectors,
    v: Vectors,
    gradient: Matrices,
    deformation: Matrices,
    packing: Scalars,
    dt: float,
) -> None:
    cells = len(grid) - 1
    grid[:] = 0
    for p in uop.parallel(len(x)):
        trial = (np.eye(2) + dt * gradient[p]) @ deformation[p]
        stress, deformation[p], packing[p] = respond(kinds[p], trial, packing[p])
        # A particle has unit mass. Its momentum varies linearly around it, by this much per cell.
        slope = gradient[p] / cells - 4 * dt * cells * stress
        i, j, away, weights = stencil(x[p], cells)
        for a in range(3):
            for b in range(3):
                momentum = v[p] + slope @ (np.array([a - 1, b - 1]) - away)
                share = weights[a, 0] * weights[b, 1]
                grid[i + a - 1, j + b - 1] += share * np.array([momentum[0], momentum[1], 1])


def slide(speed: float, node: int, nodes: int) -> float:
    """A wall stops motion into it, and nothing else."""
    blocked = (node < WALL and speed < 0) or (node >= nodes - WALL and speed > 0)
    return 0.0 if blocked else speed


@uop.kernel(default_float=uop.float32)
def move_grid(grid: Grid, dt: float) -> None:
    nodes = len(grid)
    for i, j in uop.parallel(nodes, nodes):
        mass = grid[i, j, 2]
        if mass > 0:
            grid[i, j, 0] = slide(grid[i, j, 0] / mass, i, nodes)
            grid[i, j, 1] = slide(grid[i, j, 1] / mass - dt * GRAVITY, j, nodes)


@uop.kernel(default_float=uop.float32)
def grid_to_particles(grid: Grid, x: Vectors, v: Vectors, gradient: Matrices, dt: float) -> None:
    cells = len(grid) - 1
    for p in uop.parallel(len(x)):
        i, j, away, weights = stencil(x[p], cells)
        velocity, moment = np.zeros(2), np.zeros((2, 2))
        for a in range(3):
            for b in range(3):
                share = weights[a, 0] * weights[b, 1] * grid[i + a - 1, j + b - 1, :2]
                velocity += share
                moment += np.outer(share, np.array([a - 1, b - 1]) - away)
        v[p] = velocity
        gradient[p] = 4 * cells * moment
        x[p] = np.clip(x[p] + dt * velocity, 1 / cells, 1 - 1 / cells)


@dataclass
class Matter:
    """The particles, and a grid to move them on. `gradient` is that of the velocity."""

    kinds: NDArray[np.uint8]
    x: Floats
    v: Floats
    cells: int

    def __post_init__(self) -> None:
        count = len(self.x)
        self.gradient = np.zeros((count, 2, 2), np.float32)
        self.deformation = np.tile(np.eye(2, dtype=np.float32), (count, 1, 1))
        self.packing = np.zeros(count, np.float32)
        self.grid = np.zeros((self.cells + 1, self.cells + 1, 3), np.float32)

    def advance(self, time: float) -> None:
        """Takes steps so short that no wave crosses more than half a cell in one."""
        steps = math.ceil(2 * time * FASTEST_WAVE * self.cells)
        dt, motion = time / steps, (self.x, self.v, self.gradient)
        for _ in range(steps):
            particles_to_grid(self.grid, self.kinds, *motion, self.deformation, self.packing, dt)
            move_grid(self.grid, dt)
            grid_to_particles(self.grid, *motion, dt)


def scene(cells: int) -> Matter:
    """A column of water, a tilted block of jelly and a thrown snowball, at 4 particles a cell."""
    side = 2 * cells
    lattice = np.indices((side, side)).reshape(2, -1).T
    points = (lattice + np.random.default_rng(0).uniform(0.2, 0.8, lattice.shape)) / side
    tilt = np.array([[0.8, -0.6], [0.6, 0.8]])
    bodies = {
        WATER: ((points > (WALL - 1) / cells) & (points < (0.3, 0.55))).all(axis=1),
        JELLY: (abs((points - (0.52, 0.7)) @ tilt) < (0.12, 0.07)).all(axis=1),
        SNOW: np.linalg.norm(points - (0.8, 0.62), axis=1) < 0.1,
    }
    x = np.concatenate([points[inside] for inside in bodies.values()]).astype(np.float32)
    kinds = np.repeat(np.array(list(bodies), np.uint8), [body.sum() for body in bodies.values()])
    v = np.zeros_like(x)
    v[kinds == SNOW] = (0.6, -2.5)
    return Matter(kinds, x, v, cells)


def draw(matter: Matter, size: int = 480) -> Image.Image:
    pixels = np.full((size, size), len(PALETTE) - 1, np.uint8)
    columns, rows = (matter.x * (size - 1)).astype(int).T
    for down, right in np.ndindex(2, 2):
        pixels[rows + down, columns + right] = matter.kinds
    picture = Image.fromarray(pixels[::-1])
    picture.putpalette(np.array(PALETTE, np.uint8).tobytes())
    return picture


def main(argv: Sequence[str] | None = None) -> Matter:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, default=80, help="along each side of the box")
    parser.add_argument("--frames", type=int, default=70, help=f"of {FRAME_TIME} s each")
    add_output(parser, "material_point.gif")
    add_device(parser)
    arguments = parser.parse_args(argv)
    if arguments.cells < 16 or arguments.frames < 1:
        parser.error("--cells must be at least 16, and --frames at least 1")
    matter = scene(arguments.cells)
    first, rest = draw(matter), []
    with running(arguments.device):
        for _ in range(arguments.frames):
            matter.advance(FRAME_TIME)
            rest.append(draw(matter))
        first.save(arguments.output, save_all=True, append_images=rest, duration=40, loop=0)
    print(f"saved {arguments.output}: {len(matter.x)} particles, {arguments.frames} frames")
    return matter


if __name__ == "__main__":
    main()
