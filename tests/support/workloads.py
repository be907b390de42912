"""Loops whose memory must stay flat. Each function makes the body of one, which takes its trip."""

import numpy as np

import uop
import uop.nn.functional as F


def eager():
    x = uop.ones(64).realize()
    return lambda trip: (x * float(trip) + 1).sum().item()


def eager_updates():
    x = uop.zeros(64).realize()

    def body(trip):
        x[trip % 64] = float(trip)
        x.realize()

    return body


def jit():
    x, function = uop.ones(64).realize(), uop.jit(lambda x, scale: (x * scale).sum())
    return lambda trip: function(x, float(trip)).item()


@uop.kernel
def _scale(x, by):
    for i in uop.parallel(x.shape[0]):
        x[i] = x[i] * 0.5 + by


def kernel_on_arrays():
    return lambda trip: _scale(np.ones(1 + trip % 3000, np.float32), float(trip))


def kernel_on_tensors():
    x = uop.ones(64).realize()

    def body(trip):
        _scale(x, float(trip))
        x.realize()

    return body


def _training_step():
    model = uop.nn.Linear(4, 3)
    optimizer = uop.optim.Adam(model.parameters())
    x, labels = uop.ones((2, 4)).realize(), uop.asarray([0, 2])

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def training():
    step = _training_step()
    return lambda _: step().item()


def training_under_jit():
    step = uop.jit(_training_step())
    return lambda _: step().item()


def distinct_kernels():
    """The digits of the trip choose the ops, so no two trips share a graph or its code."""
    x = uop.asarray([3], dtype=uop.int32)
    others = [uop.asarray([n], dtype=uop.int32) for n in range(7)]
    ops = (uop.add, uop.multiply, uop.bitwise_xor, uop.maximum)

    def body(trip):
        y = x
        for place, other in enumerate(others):
            y = ops[trip >> 2 * place & 3](y, other)
        y.item()

    return body


def distinct_functions():
    """Each trip defines a kernel, and calls it on an array and through a new `jit` function."""
    array, x = np.zeros(1, np.int32), uop.asarray([0], dtype=uop.int32)

    def body(trip):
        @uop.kernel
        def mark(x):
            x[0] ^= trip + 1

        mark(array)
        step = uop.jit(mark)
        for _ in range(4):
            step(x)

    return body


REPEATED = (
    *(eager, eager_updates, jit, kernel_on_arrays, kernel_on_tensors),
    *(training, training_under_jit),
)
DISTINCT = (distinct_kernels, distinct_functions)
