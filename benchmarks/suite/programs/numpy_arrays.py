"""The programs in NumPy and SciPy. Given float64, they are also the reference for the others."""

import numpy as np
import scipy.spatial
import scipy.special

from suite.programs.common import price_of_call

sort, argsort = np.sort, np.argsort


def gelu(x):
    return x * scipy.special.ndtr(x)


def gate(x, y):
    return x / (1 + np.exp(-x)) * y


def black_scholes(price, strike, years):
    return price_of_call(price, strike, years, np.log, np.exp, scipy.special.erf)


def middle_variance(x):
    return x.var(1)


def softmax(x):
    return scipy.special.softmax(x, -1)


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def transpose(x):
    return x.T.copy()


def channels_last(x):
    return x.transpose(0, 2, 3, 1).copy()


def scatter(values, places):
    result = np.zeros_like(values)
    result[places] = values
    return result


def pairwise_distances(x, y):
    return scipy.spatial.distance.cdist(x, y)


def top_ten(x):
    chosen = np.argpartition(x, -10)[:, -10:]
    values = np.take_along_axis(x, chosen, 1)
    order = np.argsort(-values)
    return np.take_along_axis(values, order, 1), np.take_along_axis(chosen, order, 1)


def attention(q, k, v):
    return softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v


def linear_gelu(x, weight, bias):
    return gelu(x @ weight.T + bias)


def mandelbrot(*, shape, limit):
    i, j = np.indices(shape)
    c = (3.0 * j / shape[1] - 2.0 + 1j * (2.4 * i / shape[0] - 1.2)).ravel()
    counts, alive, z = np.zeros(c.size), np.arange(c.size), np.zeros_like(c)
    for _ in range(limit):
        counts[alive] += 1
        z = z * z + c[alive]
        inside = np.abs(z) <= 2.0
        alive, z = alive[inside], z[inside]
    return counts.reshape(shape)


def nbody(positions, masses):
    pulls = np.empty_like(positions)
    for i, position in enumerate(positions):
        d = positions - position
        pulls[i] = (masses * ((d * d).sum(axis=1) + 0.01) ** -1.5) @ d
    return pulls


def heat(grid):
    result = np.zeros_like(grid)
    around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
    result[1:-1, 1:-1] = 0.6 * grid[1:-1, 1:-1] + 0.1 * around
    return result


def histogram(values, *, shape):
    return np.bincount((values * shape[0]).astype(np.intp), minlength=shape[0])


def sparse_times_vector(starts, columns, values, x):
    return np.add.reduceat(values * x[columns], starts[:-1])


def segment_sums(segments, values, *, shape):
    totals = np.zeros(shape, values.dtype)
    np.add.at(totals, segments, values)
    return totals


def distance(x, y):
    return np.linalg.norm(x - y)


def particles_to_grid(positions, velocities, *, shape):
    x = positions * shape[0]
    base = (x - 0.5).astype(np.int64)
    f = x - base
    w = (0.5 * (1.5 - f) ** 2, 0.75 - (f - 1.0) ** 2, 0.5 * (f - 0.5) ** 2)
    carried, grid = np.column_stack([velocities, np.ones(len(x))]), np.zeros(shape)
    for i, j in np.ndindex(3, 3):
        np.add.at(grid, (base[:, 0] + i, base[:, 1] + j), w[i][:, :1] * w[j][:, 1:] * carried)
    return grid


def ray_march(*, shape):
    i, j = np.indices(shape)
    u, v = 2.0 * j / shape[1] - 1.0, 0.7 - 2.0 * i / shape[0]
    scale, depth = 1.0 / np.sqrt(u * u + v * v + 2.25), np.zeros(shape)
    for _ in range(96):
        x, y, z = depth * u * scale, 0.8 + depth * v * scale, depth * 1.5 * scale - 3.0
        ball = np.sqrt(x * x + y * y + z * z) - 0.6
        step = np.minimum.reduce([ball, np.hypot(np.hypot(x, z) - 1.2, y) - 0.2, y + 0.8])
        depth = np.where((step < 0.001) | (depth > 20.0), depth, depth + step)
    return np.minimum(depth, 20.0)


def double(x):
    return 2 * x
