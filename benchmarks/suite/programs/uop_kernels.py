"""The loop benchmarks as uop kernels, with bounds checks on."""

import math

import uop

kernel = uop.kernel(default_float=uop.float32)


@kernel
def mandelbrot(counts, limit):
    rows, columns = counts.shape
    for i, j in uop.parallel(rows, columns):
        cx = 3.0 * j / columns - 2.0
        cy = 2.4 * i / rows - 1.2
        x = 0.0
        y = 0.0
        count = 0
        while count < limit and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
            count += 1
        counts[i, j] = count


@kernel
def nbody(accelerations, positions, masses):
    n = positions.shape[0]
    for i in uop.parallel(n):
        ax = 0.0
        ay = 0.0
        az = 0.0
        for j in range(n):
            dx = positions[j, 0] - positions[i, 0]
            dy = positions[j, 1] - positions[i, 1]
            dz = positions[j, 2] - positions[i, 2]
            squared = dx * dx + dy * dy + dz * dz + 0.01
            pull = masses[j] / (squared * math.sqrt(squared))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        accelerations[i, 0] = ax
        accelerations[i, 1] = ay
        accelerations[i, 2] = az


@kernel
def heat(out, grid):
    rows, columns = grid.shape
    for i, j in uop.parallel(range(1, rows - 1), range(1, columns - 1)):
        around = grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
        out[i, j] = 0.6 * grid[i, j] + 0.1 * around


@kernel
def histogram(counts, values):
    bins = counts.shape[0]
    for k in uop.parallel(bins):
        counts[k] = 0
    for i in uop.parallel(values.shape[0]):
        counts[int(values[i] * bins)] += 1


@kernel
def sparse_times_vector(y, starts, columns, values, x):
    for row in uop.parallel(y.shape[0]):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@kernel
def segment_sums(totals, segments, values):
    for k, j in uop.parallel(totals.shape[0], totals.shape[1]):
        totals[k, j] = 0.0
    for i, j in uop.parallel(values.shape[0], values.shape[1]):
        totals[segments[i], j] += values[i, j]


@kernel
def distance(x, y):
    total = 0.0
    for i in uop.parallel(x.shape[0]):
        total += (x[i] - y[i]) * (x[i] - y[i])
    return math.sqrt(total)


@kernel
def particles_to_grid(grid, positions, velocities):
    size = grid.shape[0]
    for i, j, k in uop.parallel(size, size, 3):
        grid[i, j, k] = 0.0
    for p in uop.parallel(positions.shape[0]):
        x = positions[p, 0] * size
        y = positions[p, 1] * size
        row = int(x - 0.5)
        column = int(y - 0.5)
        fx = x - row
        fy = y - column
        wx = (0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1.0) ** 2, 0.5 * (fx - 0.5) ** 2)
        wy = (0.5 * (1.5 - fy) ** 2, 0.75 - (fy - 1.0) ** 2, 0.5 * (fy - 0.5) ** 2)
        for i in range(3):
            for j in range(3):
                weight = wx[i] * wy[j]
                grid[row + i, column + j, 0] += weight * velocities[p, 0]
                grid[row + i, column + j, 1] += weight * velocities[p, 1]
                grid[row + i, column + j, 2] += weight


def _scene(x, y, z):
    ball = math.sqrt(x * x + y * y + z * z) - 0.6
    ring = math.sqrt(x * x + z * z) - 1.2
    return min(ball, math.sqrt(ring * ring + y * y) - 0.2, y + 0.8)


@kernel
def ray_march(depths):
    rows, columns = depths.shape
    for i, j in uop.parallel(rows, columns):
        u = 2.0 * j / columns - 1.0
        v = 0.7 - 2.0 * i / rows
        scale = 1.0 / math.sqrt(u * u + v * v + 2.25)
        depth = 0.0
        for _ in range(96):
            step = _scene(depth * u * scale, 0.8 + depth * v * scale, depth * 1.5 * scale - 3.0)
            if step < 0.001 or depth > 20.0:
                break
            depth += step
        depths[i, j] = min(depth, 20.0)


@kernel
def double(out, x):
    for i in range(x.shape[0]):
        out[i] = 2.0 * x[i]
