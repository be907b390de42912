"""`checkpoint` changes memory and work, and no answer."""

import math

import numpy as np
import pytest

import uop
from uop.plugins.registry import get_device

ROWS, NARROW, WIDE, LAYERS = 256, 16, 128, 8


def block(x, up, down):
    return x + uop.tanh(x @ up) @ down


def test_the_plan_keeps_one_block_s_activations_instead_of_every_block_s(monkeypatch):
    rng = np.random.default_rng(0)
    shapes = [(ROWS, NARROW), *[(NARROW, WIDE), (WIDE, NARROW)] * LAYERS]
    x, *weights = [uop.asarray(rng.normal(0, 0.1, shape), uop.float32) for shape in shapes]
    device, sizes = type(get_device("cpu")), []
    allocate = device.allocate
    monkeypatch.setattr(device, "allocate", lambda self, n: sizes.append(n) or allocate(self, n))

    def measure(layer):
        def loss(weights, x):
            for up, down in zip(weights[::2], weights[1::2], strict=True):
                x = layer(x, up, down)
            return (x * x).sum()

        sizes.clear()
        gradients = uop.grad(loss)(weights, x)
        return sum(sizes) / (ROWS * WIDE * 4), np.stack([g.numpy().ravel() for g in gradients])

    (kept, expected), (recomputed, found) = measure(block), measure(uop.checkpoint(block))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    assert LAYERS <= kept < 1.5 * LAYERS + 1
    assert recomputed < 0.7 * LAYERS


def test_random_numbers_and_writes_happen_once_and_the_gradient_sees_them():
    def run(wrap):
        uop.random.seed(3)
        w, mean = uop.ones(50).requires_grad_(), uop.zeros(())

        def dropped(x):
            y = x * w * (uop.random.uniform(50) < 0.5)
            with uop.no_grad():
                mean[...] += y.mean()
            return y * y

        def step(x):
            w.grad = None
            dropped_twice = wrap(dropped)(wrap(dropped)(x) + 1)
            dropped_twice.sum().backward()
            return w.grad + 0

        x = uop.full(50, 2.0)
        found = [step(x), *map(uop.jit(step), (x, x))]
        return [g.tolist() for g in found], mean.item(), uop.random.uniform().item()

    expected = run(lambda f: f)
    assert expected[0][0] != expected[0][1] != expected[0][2]
    assert run(uop.checkpoint) == expected


@uop.kernel
def bend(x):
    for i in uop.parallel(x.shape[0]):
        x[i] = math.sin(x[i])


def test_a_write_to_an_argument_and_a_view_that_is_returned_work_as_without_it():
    @uop.checkpoint
    def function(x, same):
        bend(x)
        return {"view": x[1:], "product": x * same, "count": x.argmax(), "name": "bent"}

    def loss(x):
        found = function(x, x)
        found["view"] *= 3
        assert (found["name"], found["count"].item()) == ("bent", 1)
        return (x + found["product"]).sum()

    x = np.array([0.5, 1.0, 3.0])
    expected = ([1, 3, 3] + 2 * np.sin(x)) * np.cos(x)
    np.testing.assert_allclose(uop.grad(loss)(x).numpy(), expected)


@pytest.mark.parametrize("weight", [np.nan, -np.inf, -1.0, -0.5, 0.0])
def test_any_cotangent_leaves_the_others_right(weight):
    x = uop.asarray([1.0, 2.0], requires_grad=True)
    uop.checkpoint(lambda x: x * x)(x).backward(uop.asarray([weight, 1.0]))
    np.testing.assert_equal(x.grad.tolist(), [2 * weight, 4])


def test_a_function_with_nothing_to_differentiate_or_no_elements_is_as_it_was():
    assert uop.checkpoint(uop.square)(uop.arange(3)).tolist() == [0, 1, 4]
    assert uop.grad(lambda x: uop.checkpoint(uop.exp)(x).var())(uop.ones(0)).tolist() == []


def test_sizes_may_be_symbolic_and_floats_may_be_halves():
    products = uop.checkpoint(uop.cumprod)
    gradient = uop.jit(uop.grad(lambda x, n: (products(x[:n]) ** 2).sum()))
    x = uop.asarray([1, 2, 3], uop.bfloat16)
    found = [gradient(x, n).tolist() for n in (2, 3, 0)]
    assert found == [[10, 4, 0], [82, 40, 24], [0, 0, 0]]
