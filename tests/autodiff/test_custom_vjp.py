"""A gradient that the user gives."""

import numpy as np
import pytest

import uop

X = np.array([0.5, -1.0, 2.0])


@uop.custom_vjp
def sine(x):
    return uop.sin(x)


@uop.custom_vjp
def tripled(x):
    """The identity, with a gradient that is wrong on purpose, so that its use shows."""
    return x


sine.defvjp(lambda x: (sine(x), uop.cos(x)), lambda cosine, d: (2 * cosine * d,))
tripled.defvjp(lambda x: (x, None), lambda _, d: (3 * d,))


def total(function):
    return lambda *args: function(*args).sum()


def assert_close(found, expected):
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-9)


def test_the_given_gradient_replaces_the_function_s_own(device):
    assert_close(sine(uop.asarray(X)), np.sin(X))
    assert_close(uop.grad(total(sine))(X), 2 * np.cos(X))
    x = uop.asarray(X, requires_grad=True)
    (tripled(x) * x).sum().backward()
    assert_close(x.grad, 4 * X)


def test_a_higher_order_differentiates_fwd_and_bwd():
    assert_close(uop.grad(total(uop.grad(total(sine))))(X), -2 * np.sin(X))


def test_a_result_that_is_its_own_residual_keeps_the_given_gradient_at_each_order():
    exp = uop.custom_vjp(uop.exp)
    exp.defvjp(lambda x: (exp(x),) * 2, lambda y, d: (2 * y * d,))
    function = exp
    for order in range(1, 4):
        function = uop.grad(total(function))
        assert_close(function(X), 2**order * np.exp(X))


def test_arguments_and_results_nest_and_some_have_no_gradient():
    def parts(scale, pair, rows, power=2):
        return {"product": pair[0] * pair[1] * scale, "rows": rows + power, "unused": pair[0]}

    def bwd(scale, pair, d):
        assert d["unused"].shape == (3,)
        return (d["product"] * pair[1] * scale + d["unused"], None), None, None

    function = uop.custom_vjp(parts, nondiff_argnums=(0,))
    function.defvjp(lambda *args: (parts(*args), args[1]), bwd)
    loss = total(lambda pair: function(5.0, pair, rows=uop.arange(3))["product"])
    first, second = uop.grad(loss)((X, X + 1))
    assert_close(first, 5 * (X + 1))
    assert_close(second, 0)


def test_bwd_uses_the_random_numbers_that_fwd_drew():
    def fwd(x):
        noise = uop.random.uniform(x.shape, dtype=x.dtype)
        return x * noise, noise

    noisy = uop.custom_vjp(lambda x: fwd(x)[0])
    noisy.defvjp(fwd, lambda noise, d: (noise * d,))
    value, gradient = uop.value_and_grad(total(noisy))(X)
    assert_close(value, gradient.numpy() @ X)


def test_an_argument_that_a_batch_shares_gets_the_sum_of_its_gradients():
    scale = uop.custom_vjp(lambda w, x: w * x)
    scale.defvjp(lambda w, x: (w * x, (w, x)), lambda r, d: (2 * r[1] * d, 3 * r[0] * d))
    batch = np.stack([X, X * X])
    dw, dx = uop.grad(total(uop.vmap(scale, (None, 0))), (0, 1))(X, batch)
    assert_close(dw, 2 * batch.sum(0))
    assert_close(dx, [3 * X] * 2)


@pytest.mark.parametrize(
    ("bwd", "error", "message"),
    [
        (lambda _, d: d, TypeError, "tuple of 1 gradients.*not a Tensor"),
        (lambda _, d: (d, d), TypeError, "tuple of 1 gradients.*not 2"),
        (lambda _, d: (d[:2],), uop.ShapeError, r"\(2,\) for an argument of shape \(3,\)"),
        (lambda _, d: (d.astype(uop.float32),), uop.DTypeError, "float32.*float64"),
        (lambda _, d: (d + uop.random.uniform(),), uop.GradientError, "random"),
        (lambda _, d: (d * d[0].item(),), uop.TraceError, "the bwd of"),
    ],
)
def test_a_bwd_that_does_not_fit_is_refused(bwd, error, message):
    function = uop.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), bwd)
    with pytest.raises(error, match=message):
        uop.grad(total(function))(X)


def test_a_missing_or_malformed_fwd_is_refused():
    function = uop.custom_vjp(lambda x: x)
    with pytest.raises(uop.GradientError, match="defvjp"):
        function(uop.ones(1))
    function.defvjp(lambda x: x, lambda _, d: (d,))
    with pytest.raises(TypeError, match="pair"):
        uop.grad(total(function))(X)


def test_a_gradient_by_what_the_function_closes_over_is_refused():
    w = uop.asarray(X, requires_grad=True)
    function = uop.custom_vjp(lambda x: x * w)
    function.defvjp(lambda x: (x * w, None), lambda _, d: (d * w,))
    assert_close(uop.grad(total(function))(X), X)
    with pytest.raises(uop.GradientError, match="Pass it as an argument"):
        function(uop.asarray(X)).sum().backward()
