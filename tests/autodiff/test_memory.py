"""A chain of updates to a large tensor keeps only what they overwrote, and not a copy for each."""

import math

import numpy as np
import pytest

import uop
from support.differences import weights_like
from uop.plugins.registry import get_device

STEPS, WIDTH = 24, 512
WHOLE = (STEPS + 1) * WIDTH * 8


@uop.kernel
def advance(x, t):
    for i in uop.parallel(x.shape[1]):
        x[t + 1, i] = math.sin(x[t, i]) + 0.1 * x[t, i - 1]


@uop.kernel
def energy(x, t):
    total = 0.0
    for i in uop.parallel(x.shape[1]):
        total += x[t, i] ** 2
    return total


@uop.kernel
def advance_in_place(x, t):
    for i in uop.parallel(x.shape[1]):
        if i % 3 != 0:
            x[0, i] = math.sin(x[0, i]) + x[t, i]


def by_kernels(x, t):
    advance(x, t)
    return 0.0


def with_a_reading_kernel(x, t):
    advance(x, t)
    return energy(x, t)


def with_a_reading_tensor_op(x, t):
    advance(x, t)
    return (x[t] ** 2).sum()


def overwriting_what_it_read(x, t):
    advance_in_place(x, t)
    return 0.0


def by_tensor_ops(x, t):
    x[t + 1] = x[t] * x[t] * 0.5
    return 0.0


def by_both(x, t):
    advance(x, t)
    x[t + 1, :8] *= x[t, :8]
    return 0.0


@pytest.mark.parametrize(
    "step",
    [
        by_kernels,
        with_a_reading_kernel,
        with_a_reading_tensor_op,
        overwriting_what_it_read,
        by_tensor_ops,
        by_both,
    ],
)
def test_a_chain_of_writes_takes_memory_in_proportion_to_what_it_wrote(step, monkeypatch):
    def loss(x):
        total = sum(step(x, t) for t in range(STEPS))
        return total + (x * weights).sum()

    weights = weights_like((STEPS + 1, WIDTH))
    start, direction = np.random.default_rng(0).uniform(-1, 1, (2, STEPS + 1, WIDTH))
    ahead, behind = (loss(start + sign * 1e-6 * direction) for sign in (1, -1))
    x, weights = uop.asarray(start), uop.asarray(weights)

    device, sizes = type(get_device("cpu")), []
    allocate = device.allocate
    monkeypatch.setattr(device, "allocate", lambda self, n: sizes.append(n) or allocate(self, n))
    gradient = uop.grad(loss)(x).numpy()
    np.testing.assert_allclose((gradient * direction).sum(), (ahead - behind) / 2e-6, rtol=1e-6)
    assert WHOLE <= sum(sizes) < 10 * WHOLE
