"""The transforms in every order, against formulas worked by hand."""

import itertools
import math

import numpy as np
import pytest

import uop
from support.differences import assert_gradients, differences

X = np.array([[0.5, -1.0, 2.0], [0.3, 0.7, -0.2]])


@uop.custom_vjp
def doubling(x):
    """The identity. Its given gradient shows whether a transform has kept it."""
    return x


doubling.defvjp(lambda x: (x, None), lambda _, d: (2 * d,))


def elementwise_grad(function):
    return uop.grad(lambda x: function(x).sum())


TRANSFORMS = {
    "grad": elementwise_grad,
    "vmap": uop.vmap,
    "jit": uop.jit,
    "checkpoint": uop.checkpoint,
}
ORDERS = [
    *itertools.permutations(TRANSFORMS),
    *[("grad", middle, "grad") for middle in TRANSFORMS],
    ("checkpoint", "checkpoint", "vmap", "vmap", "grad"),
    ("checkpoint", "vmap", "grad", "checkpoint", "jit", "grad"),
]


@pytest.mark.parametrize("order", ORDERS, ids=" in ".join)
def test_transforms_compose_in_any_order(order):
    w = uop.asarray(np.array(1.5))

    def function(x):
        return uop.exp(doubling(x) * w).contiguous_backward()

    for name in order:
        function = TRANSFORMS[name](function)
    for scale in (1.5, 0.5):
        w[...] = scale
        expected = (2 * scale) ** order.count("grad") * np.exp(X * scale)
        np.testing.assert_allclose(function(uop.asarray(X)).numpy(), expected, rtol=1e-12)


@pytest.mark.parametrize("order", [*itertools.permutations(["vmap", "jit", "checkpoint"])])
def test_backward_reaches_arguments_and_captured_leaves_through_any_order(order):
    x, w = uop.asarray(X, requires_grad=True), uop.asarray(X[0], requires_grad=True)

    def function(x):
        with uop.no_grad():
            constant = x * w
        return doubling(x) * w * constant + (x * x).detach()

    for name in order:
        function = TRANSFORMS[name](function)
    for count in (1, 2):
        function(x * 1).sum().backward()
        np.testing.assert_allclose(x.grad.numpy(), count * 2 * X * X[0] ** 2)
        np.testing.assert_allclose(w.grad.numpy(), count * (X * X * X[0]).sum(0))


@pytest.mark.parametrize("name", ["vmap", "jit", "checkpoint"])
def test_a_history_that_is_lost_inside_a_transform_stays_lost(name):
    def function(x):
        y = x * 2
        with uop.no_grad():
            y += 1
        return y * x

    gradient = elementwise_grad(TRANSFORMS[name](function))
    for _ in range(2):
        with pytest.raises(uop.GradientError, match="no_grad"):
            gradient(X)


def test_has_aux_passes_other_results_out_with_no_gradient():
    def function(x):
        return (x * x).sum(), {"twice": x * 2, "name": "squares"}

    (value, aux), gradient = uop.value_and_grad(function, has_aux=True)(X)
    assert (aux["name"], aux["twice"].requires_grad) == ("squares", False)
    np.testing.assert_allclose(value.item(), (X * X).sum())
    np.testing.assert_allclose([gradient.numpy(), aux["twice"].numpy()], [2 * X] * 2)
    each = uop.jit(uop.vmap(uop.grad(function, has_aux=True)))(X)
    np.testing.assert_allclose([each[0].numpy(), each[1]["twice"].numpy()], [2 * X] * 2)
    outer = elementwise_grad(lambda x: uop.grad(function, has_aux=True)(x)[1]["twice"])
    assert outer(X).tolist() == [[2] * 3] * 2
    with pytest.raises(TypeError, match="has_aux=True"):
        uop.grad(function)(X)
    with pytest.raises(TypeError, match="pair"):
        uop.grad(uop.sum, has_aux=True)(X)


@uop.kernel
def iterated(x, counts, out):
    """Its adjoint lacks the first loop, so the others are numbered otherwise there."""
    for i in range(len(counts)):
        out[i] = counts[i]
    value, trip = x[0], 0
    while trip < counts[0]:
        value, trip = 1.1 * math.sin(value), trip + 1
    trip = 0
    while trip < counts[1]:
        value, trip = x[1] * math.sin(value), trip + 1
    return value


def test_each_order_of_derivative_measures_its_own_loops():
    counts, point = np.array([9, 2]), np.array([0.3, 1.1])
    gradient = uop.grad(lambda x: iterated(x, counts, uop.zeros(2, dtype=uop.int64)))
    expected = differences(lambda x: gradient(x).sum(), [point])
    assert_gradients(lambda x: gradient(x).sum(), [point], expected)


@uop.kernel
def scaled_squares(x, out, unused):
    for i in range(len(x)):
        out[i] = x[i] * x[i] * 3


def test_each_batch_around_a_kernel_has_its_own_size():
    def function(x):
        out = uop.zeros_like(x)
        scaled_squares(x, out, 1.0)
        return out

    x = np.arange(24.0).reshape(2, 3, 4)
    found = uop.vmap(elementwise_grad(uop.vmap(function)))(x)
    np.testing.assert_array_equal(found.numpy(), 6 * x)
