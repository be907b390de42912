"""Values and gradients of functions that mix many ops, split on each axis, match one device."""

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from support.sharding import split

FUNCTIONS = {
    "conv": lambda x: F.conv2d(x, x[:2, :, :3, :2], stride=2, padding=1, dilation=(2, 1)),
    "pool": lambda x: F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1),
    "norm": lambda x: F.batch_norm(x, None, None, training=True),
    "resize": lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "reflect": lambda x: F.pad(x, (1, 2, 2, 1), mode="reflect"),
    "steps": lambda x: x[::2, ::-1, 1::3, :-1],
    "sort": lambda x: uop.sort(x[0, 0], axis=0) + x[1, 1],
    "scan": lambda x: uop.cumsum(x, axis=2) * x.prod(axis=1, keepdims=True),
    "merge": lambda x: F.log_softmax(x.reshape(6, 42), 0).reshape(4, 63),
    "write": lambda x: written(x * 1),
    "pick": lambda x: x[[2, 0, 2], :, [1, 1, 5]],
}


def written(y):
    y[0], y[:, :, -1], y[..., ::2] = y[1], 3.0, y[..., 1::2] * 2
    return y


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_and_its_gradient_match_one_device(three, name):
    def loss(x):
        y = FUNCTIONS[name](x)
        return (y * uop.sin(uop.arange(y.size, dtype=uop.float32)).reshape(y.shape)).sum()

    array = np.random.default_rng(0).normal(size=(3, 2, 7, 6)).astype(np.float32)
    value, gradient = uop.value_and_grad(loss)(uop.asarray(array))
    for axis in (0, 2, 3):
        found, pulled = uop.value_and_grad(loss)(split(array, three, axis))
        np.testing.assert_allclose(found.item(), value.item(), 1e-4, 1e-4)
        np.testing.assert_allclose(pulled.numpy(), gradient.numpy(), 1e-4, 1e-4)
        assert pulled.placement.axis == axis


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_loop_whose_sizes_change_stays_right(two, axis):
    def step(xp, x, picks, n):
        x[1 : n - 1, :2] = x[2:, 2:]
        joined = xp.concat([x, x[n // 2 :] + 1]).reshape(-1, 2, 2)
        return joined.sum(axis=1).T @ joined[:, 0] + x[picks].sum() + xp.roll(x, n, axis=0)[0, :2]

    for n in range(4, 13):
        array, picks = np.arange(4.0 * n, dtype=np.float32).reshape(n, 4) % 7, np.array([n - 1, 0])
        found = step(uop, split(array, two, axis), uop.asarray(picks), n)
        np.testing.assert_array_equal(found.numpy(), step(np, array, picks, n))
