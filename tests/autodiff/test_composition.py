"""The transforms in every order, against formulas worked by hand."""

import itertools

import numpy as np
import pytest

import uop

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
