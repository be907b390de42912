"""The inputs of each loop benchmark, and its right answer, from NumPy in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Problem(NamedTuple):
    size: str
    arguments: tuple[Any, ...]
    """The answer is what the kernel returns, or else what it leaves in the first of these."""
    expected: Any
    tolerance: float = 1e-4
    """Of the largest expected value."""
    outliers: float = 0.0
    """The share of elements that may differ, where a rounding decides when a loop ends."""

    def check(self, answer: Any, name: str) -> None:
        error = np.abs(np.asarray(answer, np.float64) - self.expected)
        wrong = np.mean(~(error <= self.tolerance * np.abs(self.expected).max()))
        if wrong > self.outliers:
            raise AssertionError(
                f"{name}: {wrong:.2%} of the answer is wrong, by up to {error.max()}"
            )


def _uniform(seed: int, *shape: int) -> Any:
    return np.random.default_rng(seed).random(shape, np.float32)


def mandelbrot(shrink: int) -> Problem:
    n, limit = 1024 // shrink, 256
    i, j = np.indices((n, n))
    c = (3.0 * j / n - 2.0 + 1j * (2.4 * i / n - 1.2)).ravel()
    counts, alive, z = np.zeros(n * n), np.arange(n * n), np.zeros_like(c)
    for _ in range(limit):
        counts[alive] += 1
        z = z * z + c[alive]
        inside = np.abs(z) <= 2.0
        alive, z = alive[inside], z[inside]
    arguments = (np.zeros((n, n), np.int32), limit)
    return Problem(f"{n}², {limit} steps", arguments, counts.reshape(n, n), 0.0, 0.01)


def nbody(shrink: int) -> Problem:
    n = 4096 // shrink
    positions, masses = _uniform(0, n, 3), _uniform(1, n)
    expected = np.empty((n, 3))
    for i, position in enumerate(positions.astype(np.float64)):
        d = positions - position
        expected[i] = (masses * ((d * d).sum(axis=1) + 0.01) ** -1.5) @ d
    return Problem(f"{n} bodies", (np.zeros_like(positions), positions, masses), expected)


def stencil(shrink: int) -> Problem:
    n = 2048 // shrink
    grid = _uniform(0, n, n)
    g, expected = grid.astype(np.float64), np.zeros((n, n))
    around = g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:]
    expected[1:-1, 1:-1] = 0.6 * g[1:-1, 1:-1] + 0.1 * around
    return Problem(f"5 points, {n}²", (np.zeros_like(grid), grid), expected)


def histogram(shrink: int) -> Problem:
    n, bins = (1 << 23) // shrink**2, 256
    values = _uniform(0, n)
    expected = np.bincount((values * bins).astype(np.int64), minlength=bins)
    return Problem(f"{n:,} values, {bins} bins", (np.zeros(bins, np.int32), values), expected, 0.0)


def sparse_times_vector(shrink: int) -> Problem:
    n, generator = 200_000 // shrink**2, np.random.default_rng(0)
    lengths = generator.integers(8, 41, n)
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    columns = generator.integers(0, n, starts[-1], np.int32)
    values, x = _uniform(1, starts[-1]), _uniform(2, n)
    expected = np.add.reduceat(values.astype(np.float64) * x[columns], starts[:-1])
    arguments = (np.zeros_like(x), starts, columns, values, x)
    return Problem(f"{n:,} rows of 8 to 40", arguments, expected)


def distance(shrink: int) -> Problem:
    n = (1 << 22) // shrink**2
    x, y = _uniform(0, n), _uniform(1, n)
    return Problem(f"{n:,} pairs", (x, y), np.linalg.norm(x.astype(np.float64) - y), 1e-3)


def particles_to_grid(shrink: int) -> Problem:
    n, size = 500_000 // shrink**2, 128 // min(shrink, 8)
    positions, velocities = 0.1 + 0.8 * _uniform(0, n, 2), _uniform(1, n, 2)
    x = positions.astype(np.float64) * size
    base = (x - 0.5).astype(np.int64)
    f = x - base
    w = (0.5 * (1.5 - f) ** 2, 0.75 - (f - 1.0) ** 2, 0.5 * (f - 0.5) ** 2)
    carried, expected = np.column_stack([velocities, np.ones(n)]), np.zeros((size, size, 3))
    for i, j in np.ndindex(3, 3):
        weight = w[i][:, :1] * w[j][:, 1:]
        np.add.at(expected, (base[:, 0] + i, base[:, 1] + j), weight * carried)
    arguments = (np.zeros((size, size, 3), np.float32), positions, velocities)
    return Problem(f"{n:,} particles, {size}²", arguments, expected)


def ray_march(shrink: int) -> Problem:
    n = 512 // shrink
    i, j = np.indices((n, n))
    u, v = 2.0 * j / n - 1.0, 0.7 - 2.0 * i / n
    scale, depth = 1.0 / np.sqrt(u * u + v * v + 2.25), np.zeros((n, n))
    for _ in range(96):
        x, y, z = depth * u * scale, 0.8 + depth * v * scale, depth * 1.5 * scale - 3.0
        ball = np.sqrt(x * x + y * y + z * z) - 0.6
        step = np.minimum.reduce([ball, np.hypot(np.hypot(x, z) - 1.2, y) - 0.2, y + 0.8])
        depth = np.where((step < 0.001) | (depth > 20.0), depth, depth + step)
    arguments = (np.zeros((n, n), np.float32),)
    return Problem(f"{n}², 96 steps", arguments, np.minimum(depth, 20.0), 1e-3, 0.002)


PROBLEMS: dict[str, Callable[[int], Problem]] = {
    make.__name__: make
    for make in (
        mandelbrot,
        nbody,
        stencil,
        histogram,
        sparse_times_vector,
        distance,
        particles_to_grid,
        ray_march,
    )
}
"""By the name of the kernel in each library. `shrink` divides the side of a problem."""
