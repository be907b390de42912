"""Everyday kernels, written as one would with no thought for an optimiser, and small arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import uop


class Example(NamedTuple):
    kernel: Any
    arguments: tuple[Any, ...]
    differentiated: tuple[int, ...]
    """The arrays, by their place among the arrays, whose gradient is also counted."""


EXAMPLES: dict[str, Example] = {}
_random = np.random.default_rng(0)


def floats(*shape: int) -> Any:
    return _random.uniform(0.1, 0.9, shape)


def integers(limit: int, *shape: int) -> Any:
    return _random.integers(0, limit, shape)


def example(*arguments: Any, gradient: tuple[int, ...] = ()) -> Callable[[Any], None]:
    def register(function: Any) -> None:
        EXAMPLES[function.__name__] = Example(uop.kernel(function), arguments, gradient)

    return register


@example(2.0, floats(9), floats(9))
def axpy(a, x, y):
    for i in uop.parallel(x.shape[0]):
        y[i] = a * x[i] + y[i]


@example(floats(9), floats(9), gradient=(0, 1))
def dot(x, y):
    total = 0.0
    for i in uop.parallel(x.shape[0]):
        total += x[i] * y[i]
    return total


@example(floats(5, 6), floats(6, 7), floats(5, 7), gradient=(0, 1))
def matmul(a, b, c):
    for i, j in uop.parallel(c.shape[0], c.shape[1]):
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


@example(floats(9) - 0.5, floats(9), gradient=(0,))
def leaky_relu(x, y):
    for i in uop.parallel(x.shape[0]):
        if x[i] > 0:
            y[i] = x[i]
        else:
            y[i] = 0.01 * x[i]


@example(floats(9) * 3, floats(9), gradient=(0,))
def huber_loss(predicted, target):
    total = 0.0
    for i in uop.parallel(predicted.shape[0]):
        error = abs(predicted[i] - target[i])
        if error < 1.0:
            total += 0.5 * error * error
        else:
            total += error - 0.5
    return total


@example(floats(5, 6), floats(5, 6), gradient=(0,))
def softmax(x, y):
    for i in uop.parallel(x.shape[0]):
        largest = -math.inf
        for j in range(x.shape[1]):
            largest = max(largest, x[i, j])
        total = 0.0
        for j in range(x.shape[1]):
            y[i, j] = math.exp(x[i, j] - largest)
            total += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] = y[i, j] / total


@example(floats(6, 7), floats(6, 7), gradient=(0,))
def heat_step(u, out):
    for i, j in uop.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + 0.1 * (around - 4 * u[i, j])


@example(floats(6, 7), floats(6, 7))
def box_blur(image, out):
    height, width = image.shape
    for y, x in uop.parallel(height, width):
        total, count = 0.0, 0
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                if 0 <= y + dy < height and 0 <= x + dx < width:
                    total += image[y + dy, x + dx]
                    count += 1
        out[y, x] = total / count


@example(integers(2, 6, 7), integers(2, 6, 7))
def game_of_life(cells, out):
    height, width = cells.shape
    for y, x in uop.parallel(height, width):
        neighbours = -cells[y, x]
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                neighbours += cells[(y + dy) % height, (x + dx) % width]
        if neighbours == 3 or (neighbours == 2 and cells[y, x] == 1):
            out[y, x] = 1
        else:
            out[y, x] = 0


@example(integers(2, 6, 7), 20)
def mandelbrot(counts, limit):
    height, width = counts.shape
    for row, column in uop.parallel(height, width):
        a, b = 3.0 * column / width - 2.0, 2.0 * row / height - 1.0
        x, y, steps = 0.0, 0.0, 0
        while steps < limit:
            if x * x + y * y > 4.0:
                break
            x, y = x * x - y * y + a, 2.0 * x * y + b
            steps += 1
        counts[row, column] = steps


@example(floats(6, 3), floats(6), floats(6, 3), gradient=(0,))
def gravity(position, mass, acceleration):
    for i in uop.parallel(mass.shape[0]):
        pull = np.zeros(3)
        for j in range(mass.shape[0]):
            if i == j:
                continue
            offset = position[j] - position[i]
            pull += mass[j] * offset / (offset @ offset + 0.01) ** 1.5
        acceleration[i] = pull


@example(floats(9) - 0.2, floats(9) - 0.5, 0.5, gradient=(0, 1))
def bouncing_balls(height, speed, dt):
    for i in uop.parallel(height.shape[0]):
        speed[i] = speed[i] - 9.8 * dt
        height[i] = height[i] + speed[i] * dt
        if height[i] < 0:
            height[i] = -height[i]
            speed[i] = -0.8 * speed[i]


@example(floats(9, 2), floats(9), floats(6, 6), gradient=(0, 1))
def particles_to_grid(position, mass, grid):
    for p in uop.parallel(mass.shape[0]):
        x, y = position[p, 0] * (grid.shape[0] - 1), position[p, 1] * (grid.shape[1] - 1)
        i, j = math.floor(x), math.floor(y)
        u, v = x - i, y - j
        grid[i, j] += mass[p] * (1 - u) * (1 - v)
        grid[i + 1, j] += mass[p] * u * (1 - v)
        grid[i, j + 1] += mass[p] * (1 - u) * v
        grid[i + 1, j + 1] += mass[p] * u * v


@example(floats(9) + 1, floats(9), gradient=(0,))
def newton_root(x, roots):
    for i in uop.parallel(x.shape[0]):
        guess = x[i]
        while abs(guess * guess - x[i]) > 1e-9:
            guess = 0.5 * (guess + x[i] / guess)
        roots[i] = guess


@example(floats(9), floats(9), 0.3, gradient=(0,))
def moving_average(x, y, rate):
    y[0] = x[0]
    for i in range(1, x.shape[0]):
        y[i] = rate * x[i] + (1 - rate) * y[i - 1]


@example(floats(7), floats(7) + 2, floats(7), floats(7))
def tridiagonal_solve(lower, diagonal, upper, x):
    n = x.shape[0]
    for i in range(1, n):
        factor = lower[i] / diagonal[i - 1]
        diagonal[i] -= factor * upper[i - 1]
        x[i] -= factor * x[i - 1]
    x[n - 1] /= diagonal[n - 1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / diagonal[i]


@example(floats(20) * 1.5 - 0.3, integers(1, 5))
def histogram(x, counts):
    for i in uop.parallel(x.shape[0]):
        if 0.0 <= x[i] < 1.0:
            counts[int(x[i] * counts.shape[0])] += 1


@example(np.arange(0, 12, 2), integers(5, 10), floats(10), floats(5), floats(5))
def sparse_product(starts, columns, values, x, y):
    for row in uop.parallel(y.shape[0]):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@example(floats(9, 2), floats(5, 2), integers(1, 9))
def nearest_centre(points, centres, labels):
    for i in uop.parallel(points.shape[0]):
        best = math.inf
        for k in range(centres.shape[0]):
            dx, dy = points[i, 0] - centres[k, 0], points[i, 1] - centres[k, 1]
            if dx * dx + dy * dy < best:
                best = dx * dx + dy * dy
                labels[i] = k


@example(np.arange(0, 40, 3), 21)
def binary_search(items, wanted):
    low, high = 0, items.shape[0] - 1
    while low <= high:
        middle = (low + high) // 2
        if items[middle] == wanted:
            return middle
        if items[middle] < wanted:
            low = middle + 1
        else:
            high = middle - 1
    return -1


@example(floats(9))
def insertion_sort(x):
    for i in range(1, x.shape[0]):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1


@example(integers(3, 6), integers(3, 7), integers(1, 7, 8))
def common_subsequence(a, b, table):
    for i in range(1, a.shape[0] + 1):
        for j in range(1, b.shape[0] + 1):
            if a[i - 1] == b[j - 1]:
                table[i, j] = table[i - 1, j - 1] + 1
            else:
                table[i, j] = max(table[i - 1, j], table[i, j - 1])
    return table[-1, -1]


@example(integers(1, 9))
def collatz_lengths(lengths):
    for i in uop.parallel(lengths.shape[0]):
        n, steps = i + 1, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        lengths[i] = steps


@example(integers(1 << 24, 9).astype(np.uint32), integers(1, 9).astype(np.uint32))
def pack_colours(pixels, packed):
    for i in uop.parallel(pixels.shape[0]):
        red, green, blue = (pixels[i] >> 16) & 255, (pixels[i] >> 8) & 255, pixels[i] & 255
        packed[i] = (red >> 3) << 11 | (green >> 2) << 5 | blue >> 3
