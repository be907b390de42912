"""`vmap` against a Python loop over the examples."""

import math

import numpy as np
import pytest

import uop
from support.differences import assert_gradients, differences, weights_like

BATCH = 3
RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0.5, 2, (2, BATCH, 4, 5))
ROWS = RNG.integers(-4, 4, (BATCH, 6))


def writes(x, y, rows):
    out = uop.zeros((4, 5), dtype=x.dtype)
    out[1:3] = x[:2]
    out.T[0] += y[:, 1]
    out[rows] = y[rows] * 2
    whole = uop.ones((4, 5), dtype=x.dtype)
    whole[0, 0] = x[1, 1]
    whole[...] = whole + y
    return out + whole


@uop.kernel
def roots(x, scale, out):
    total = 0.0
    for i, j in uop.parallel(x.shape[0], x.shape[1]):
        root = x[i, j]
        while abs(root * root - x[i, j]) > 1e-13:
            root = 0.5 * (root + x[i, j] / root)
        out[i, j] = root * scale[0, j]
        total += root
    return total


@uop.kernel
def tally(x, rows, out):
    for i in uop.parallel(rows.shape[0]):
        pair = np.zeros(2)
        pair[i % 2] = math.sin(x[rows[i], 0])
        out[rows[i]] += pair[0] - pair[1]


def by_a_loop_kernel(x, y, rows):
    out = uop.zeros_like(x)
    return roots(x, y, out) * out


def by_an_atomic_kernel(x, y, rows):
    out = y[:, 0] * 1
    tally(x, rows, out)
    return out


CASES = {
    "elementwise": lambda x, y, rows: uop.where(x > 1, uop.exp(x), y[0]) * y.sum() + x[0, 0],
    "views": lambda x, y, rows: uop.pad(x[::-2, 1:].T, 1).reshape(-1) + y.reshape(-1)[3],
    "reductions": lambda x, y, rows: x.max(axis=1) * y.prod(axis=1) + x.argmin() + y.var(),
    "scans": lambda x, y, rows: uop.cumsum(x, axis=1) + uop.cumsum(y, axis=0),
    "products": lambda x, y, rows: (x @ y.T) @ x[:, 0],
    "joins": lambda x, y, rows: uop.concat([x, uop.stack([y[0], x[1]])]),
    "indexing": lambda x, y, rows: x[rows] * y[[0, 1], 2].sum(),
    "writes": writes,
    "a kernel with loops": by_a_loop_kernel,
    "a kernel with atomics": by_an_atomic_kernel,
}
AXES = [(0, 0, 0), (0, None, None), (None, 0, None), (None, None, 0)]


def given(axes, *arrays):
    return [uop.asarray(a if axis == 0 else a[0]) for a, axis in zip(arrays, axes, strict=True)]


def looped(function, axes, args):
    pairs = list(zip(args, axes, strict=True))
    return uop.stack(
        [function(*[x if axis is None else x[n] for x, axis in pairs]) for n in range(BATCH)]
    )


def on_each_device(test):
    """The rewrite is the same on each, so every run compiles only writes and kernels."""
    cases = [(name, "interp") for name in CASES]
    for name in CASES:
        is_quick = name == "writes" or "kernel" in name
        cases.append(pytest.param(name, "cpu", marks=() if is_quick else pytest.mark.slow))
    return pytest.mark.parametrize(("name", "device"), cases, indirect=["device"])(test)


@on_each_device
def test_a_batch_gives_what_a_loop_gives(name, device):
    found = [uop.vmap(CASES[name], axes)(*given(axes, X, Y, ROWS)) for axes in AXES]
    uop.realize(*found)
    with uop.options(device="interp"):
        for axes, result in zip(AXES, found, strict=True):
            expected = looped(CASES[name], axes, given(axes, X, Y, ROWS))
            np.testing.assert_allclose(result.numpy(), expected.numpy(), rtol=1e-12)


@on_each_device
def test_gradients_of_a_batch_and_batches_of_gradients_are_those_of_a_loop(name, device):
    axes, function = (0, None, 0), CASES[name]
    gradient = uop.grad(lambda *args: (function(*args) ** 2).sum(), (0, 1))
    with uop.options(device="interp"):
        args = given(axes, X, Y, ROWS)
        dx, dy = (looped(lambda *a, n=n: gradient(*a)[n], axes, args).numpy() for n in (0, 1))
    args = given(axes, X, Y, ROWS)
    each = uop.vmap(gradient, axes)(*args)
    whole = uop.grad(lambda *a: (uop.vmap(function, axes)(*a) ** 2).sum(), (0, 1))(*args)
    for found, expected in zip((*each, *whole), (dx, dy, dx, dy.sum(0)), strict=True):
        np.testing.assert_allclose(found.numpy(), expected, rtol=1e-9, atol=1e-12)


def test_axes_nest_as_the_arguments_and_results_do():
    def function(pair, scale, *, shift):
        return {"sum": pair["x"] + pair["y"] * scale + shift, "shared": pair["y"], "two": 2.0}

    in_axes, out_axes = ({"y": None, "x": -1}, None), {"sum": 1, "shared": None, "two": 0}
    pair = {"x": uop.asarray(X[0]), "y": uop.asarray(Y[0, :, 0])}
    found = uop.vmap(function, in_axes, out_axes)(pair, 3, shift=np.arange(5.0))
    np.testing.assert_allclose(found["sum"].numpy(), X[0] + Y[0, :, :1] * 3 + np.arange(5))
    assert (found["shared"].tolist(), found["two"].tolist()) == (Y[0, :, 0].tolist(), [2] * 5)


def test_maps_nest_and_close_over_each_other():
    def distances(a):
        return uop.vmap(lambda b: ((a - b) ** 2).sum())(uop.asarray(Y[0]))

    expected = ((X[0][:, None] - Y[0]) ** 2).sum(-1)
    np.testing.assert_allclose(uop.vmap(distances)(X[0]).numpy(), expected)
    grid = np.stack([X, Y])
    found = uop.vmap(uop.vmap(lambda x: by_a_loop_kernel(x, x, None)))(grid)
    np.testing.assert_allclose(
        found.numpy(), grid[:, :, :1] * grid**0.5 * (grid**0.5).sum((2, 3), keepdims=True)
    )


def test_a_write_to_an_example_reaches_the_caller_with_its_gradient():
    def loss(x):
        uop.vmap(lambda column: column[1:].__imul__(column[0]), 1)(x[:, ::2])
        return (x * weights_like(x.shape)).sum()

    def in_numpy(x):
        x[1:, ::2] *= x[0, ::2]
        return (x * weights_like(x.shape)).sum()

    assert_gradients(loss, [X[0]], differences(in_numpy, [X[0]]))
    leaf = uop.ones((2, 2)).requires_grad_()
    uop.vmap(uop.no_grad()(lambda row: row.__iadd__(1)))(leaf)
    assert leaf.tolist() == [[2, 2]] * 2


def test_each_example_draws_the_numbers_that_a_loop_would():
    def draw(x):
        return x + uop.random.uniform(2) * uop.random.normal()

    x = uop.zeros((2, 3, 2))
    uop.random.seed(1)
    expected = [[draw(item).tolist() for item in row] for row in x], uop.random.uniform().item()
    for transform in (lambda f: f, uop.jit):
        uop.random.seed(1)
        found = transform(uop.vmap(uop.vmap(draw)))(x).numpy()
        np.testing.assert_allclose(found, expected[0], rtol=1e-5)
        assert uop.random.uniform().item() == expected[1]


def test_a_batch_may_be_empty_or_of_symbolic_size():
    function = uop.vmap(lambda x: by_a_loop_kernel(x, x, None).sum() + x[0, 0])
    assert function(uop.asarray(X[:0])).tolist() == []
    runs = []
    head = uop.jit(lambda x, n: runs.append(None) or function(x[:n]))
    expected = function(X).numpy()
    for n in (2, 3):
        np.testing.assert_allclose(head(X, n).numpy(), expected[:n])
    assert len(runs) == 1


def test_a_batch_of_products_with_one_matrix_is_one_tiled_contraction():
    w = uop.asarray(np.ones((64, 48), np.float32))
    x = uop.asarray(np.ones((32, 64), np.float32))
    with uop.profile() as profile:
        assert uop.vmap(lambda row: row @ w)(x).numpy().tolist() == [[64] * 48] * 32
    with uop.profile() as direct:
        (x @ w).realize()
    assert [x.source for x in profile.launches] == [x.source for x in direct.launches]


@pytest.mark.parametrize("name", ["indexing", "a kernel with atomics"])
def test_a_bad_index_in_one_example_raises(name):
    rows = ROWS.copy()
    rows[1, 2] = 4
    with pytest.raises(IndexError, match=r"test_vmap\.py"):
        uop.vmap(CASES[name])(X, Y, rows).numpy()


def test_what_cannot_be_mapped_is_refused():
    x, shared = uop.ones((2, 3)), uop.zeros(3)
    leaf = uop.ones(3).requires_grad_()
    for call, error, message in [
        (lambda: uop.vmap(uop.add)(x, x.T), uop.ShapeError, "not of 2, 3"),
        (lambda: uop.vmap(uop.sin, None)(x), uop.ShapeError, "leaves none"),
        (lambda: uop.vmap(uop.sin, 2)(x), uop.AxisError, "in_axes"),
        (lambda: uop.vmap(uop.add)(x, 1.0), uop.AxisError, "in_axes"),
        (lambda: uop.vmap(uop.sin, 0, 2)(x), uop.AxisError, "out_axes"),
        (lambda: uop.vmap(uop.sin, (0, 0))(x), TypeError, r"in_axes has the parts \[0, 1\]"),
        (lambda: uop.vmap(uop.sin, 0, None)(x), uop.ShapeError, "differs between examples"),
        (lambda: uop.vmap(shared.__iadd__)(x), uop.TraceError, "they all share"),
        (lambda: uop.vmap(lambda a: a.__iadd__(x[0]))(x), uop.TraceError, "another way"),
        (lambda: uop.vmap(lambda a: a if a[0] else -a)(x), uop.TraceError, "vmap does not have"),
        (lambda: uop.vmap(lambda a: (a @ leaf).backward())(x), uop.GradientError, "uop.grad"),
        (
            lambda: uop.vmap(lambda a: (uop.random.normal(), uop.random.seed(0)))(x),
            uop.TraceError,
            "seed",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert (x.tolist(), shared.tolist(), leaf.grad) == ([[1] * 3] * 2, [0] * 3, None)
