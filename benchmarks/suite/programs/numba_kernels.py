"""The loop benchmarks in Numba: parallel, fastmath, and no bounds checks.

Constants are float32, since a Python float would make Numba compute in float64. It has no atomics
on the CPU, so the scatters keep a copy for each thread.
"""

import math

import numba
import numpy as np
from numba import float32 as f32
from numba import prange

kernel = numba.njit(parallel=True, fastmath=True, error_model="numpy")


@kernel
def mandelbrot(counts, limit):
    rows, columns = counts.shape
    for i in prange(rows):
        for j in range(columns):
            cx = f32(3.0) * f32(j) / f32(columns) - f32(2.0)
            cy = f32(2.4) * f32(i) / f32(rows) - f32(1.2)
            x = f32(0.0)
            y = f32(0.0)
            count = 0
            while count < limit and x * x + y * y <= f32(4.0):
                x, y = x * x - y * y + cx, f32(2.0) * x * y + cy
                count += 1
            counts[i, j] = count


@kernel
def nbody(accelerations, positions, masses):
    n = positions.shape[0]
    for i in prange(n):
        ax = f32(0.0)
        ay = f32(0.0)
        az = f32(0.0)
        for j in range(n):
            dx = positions[j, 0] - positions[i, 0]
            dy = positions[j, 1] - positions[i, 1]
            dz = positions[j, 2] - positions[i, 2]
            squared = dx * dx + dy * dy + dz * dz + f32(0.01)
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
    for i in prange(1, rows - 1):
        for j in range(1, columns - 1):
            around = grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
            out[i, j] = f32(0.6) * grid[i, j] + f32(0.1) * around


@kernel
def histogram(counts, values):
    bins, n, threads = counts.shape[0], values.shape[0], numba.get_num_threads()
    copies = np.zeros((threads, bins), counts.dtype)
    for thread in prange(threads):
        own = copies[thread]
        for value in values[thread * n // threads : (thread + 1) * n // threads]:
            own[int(value * f32(bins))] += 1
    counts[:] = copies.sum(axis=0)


@kernel
def sparse_times_vector(y, starts, columns, values, x):
    for row in prange(y.shape[0]):
        total = f32(0.0)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@kernel
def segment_sums(totals, segments, values):
    n, threads = values.shape[0], numba.get_num_threads()
    copies = np.zeros((threads, totals.shape[0], totals.shape[1]), totals.dtype)
    for thread in prange(threads):
        for i in range(thread * n // threads, (thread + 1) * n // threads):
            total = copies[thread, segments[i]]
            for j in range(values.shape[1]):
                total[j] += values[i, j]
    totals[:] = copies[0]
    for thread in range(1, threads):
        totals += copies[thread]


@kernel
def distance(x, y):
    total = f32(0.0)
    for i in prange(x.shape[0]):
        total += (x[i] - y[i]) * (x[i] - y[i])
    return math.sqrt(total)


@numba.njit(fastmath=True)
def _weights(f):
    left, middle, right = f32(1.5) - f, f - f32(1.0), f - f32(0.5)
    return f32(0.5) * left * left, f32(0.75) - middle * middle, f32(0.5) * right * right


@kernel
def particles_to_grid(grid, positions, velocities):
    size, n, threads = grid.shape[0], positions.shape[0], numba.get_num_threads()
    copies = np.zeros((threads, size, size, 3), grid.dtype)
    for thread in prange(threads):
        own = copies[thread]
        for p in range(thread * n // threads, (thread + 1) * n // threads):
            x = positions[p, 0] * f32(size)
            y = positions[p, 1] * f32(size)
            row = int(x - f32(0.5))
            column = int(y - f32(0.5))
            wx = _weights(x - f32(row))
            wy = _weights(y - f32(column))
            vx, vy = velocities[p, 0], velocities[p, 1]
            for i in range(3):
                for j in range(3):
                    weight = wx[i] * wy[j]
                    own[row + i, column + j, 0] += weight * vx
                    own[row + i, column + j, 1] += weight * vy
                    own[row + i, column + j, 2] += weight
    grid[:] = copies[0]
    for thread in range(1, threads):
        grid += copies[thread]


@numba.njit(fastmath=True)
def _scene(x, y, z):
    ball = math.sqrt(x * x + y * y + z * z) - f32(0.6)
    ring = math.sqrt(x * x + z * z) - f32(1.2)
    return min(ball, math.sqrt(ring * ring + y * y) - f32(0.2), y + f32(0.8))


@kernel
def ray_march(depths):
    rows, columns = depths.shape
    for i in prange(rows):
        for j in range(columns):
            u = f32(2.0) * f32(j) / f32(columns) - f32(1.0)
            v = f32(0.7) - f32(2.0) * f32(i) / f32(rows)
            scale = f32(1.0) / math.sqrt(u * u + v * v + f32(2.25))
            depth = f32(0.0)
            for _ in range(96):
                y = f32(0.8) + depth * v * scale
                step = _scene(depth * u * scale, y, depth * f32(1.5) * scale - f32(3.0))
                if step < f32(0.001) or depth > f32(20.0):
                    break
                depth += step
            depths[i, j] = min(depth, f32(20.0))


@numba.njit
def double(out, x):
    for i in range(x.shape[0]):
        out[i] = f32(2.0) * x[i]


@numba.njit(fastmath=True)
def _normal_cdf(x):
    return f32(0.5) + f32(0.5) * math.erf(x * f32(0.5**0.5))


@kernel
def black_scholes(out, price, strike, years):
    for i in prange(out.shape[0]):
        spread = f32(0.3) * math.sqrt(years[i])
        d = (math.log(price[i] / strike[i]) + f32(0.065) * years[i]) / spread
        discounted = strike[i] * math.exp(f32(-0.02) * years[i])
        out[i] = price[i] * _normal_cdf(d) - discounted * _normal_cdf(d - spread)


@kernel
def laplacian(out, u):
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                around = u[i, j + 1, k + 1] + u[i + 2, j + 1, k + 1] + u[i + 1, j, k + 1]
                around += u[i + 1, j + 2, k + 1] + u[i + 1, j + 1, k] + u[i + 1, j + 1, k + 2]
                out[i, j, k] = around - f32(6.0) * u[i + 1, j + 1, k + 1]


@kernel
def pairwise_distances(out, x, y):
    for i in prange(x.shape[0]):
        for j in range(y.shape[0]):
            total = f32(0.0)
            for k in range(x.shape[1]):
                total += (x[i, k] - y[j, k]) ** 2
            out[i, j] = math.sqrt(total)


@kernel
def nearest(out, x, centres):
    for i in prange(x.shape[0]):
        least, found = f32(np.finfo(np.float32).max), 0
        for j in range(centres.shape[0]):
            total = f32(0.0)
            for k in range(x.shape[1]):
                total += (x[i, k] - centres[j, k]) ** 2
            if total < least:
                least, found = total, j
        out[i] = found
