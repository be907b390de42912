"""A pointwise kernel fuses with the tensor ops around it, and any other stays a launch."""

import math

import numpy as np
import pytest

import uop

X = np.random.default_rng(0).standard_normal((6, 10)).astype(np.float32)


@uop.kernel
def softplus(x):
    out = np.empty(x.shape, x.dtype)
    for i, j in uop.parallel(*x.shape):
        if x[i, j] > 1:
            out[i, j] = x[i, j]
        else:
            out[i, j] = math.log(1 + math.exp(x[i, j]))
    return out


def in_place(out, x):
    for i, j in uop.parallel(*x.shape):
        out[i, j] = out[i, j] * 2 + x[i, j] + j


def conditional(out, x):
    for i in range(x.shape[0]):
        first = x[i, 0]
        for j in range(x.shape[1]):
            if x[i, j] > first:
                out[i, j] = first


def stencil(out, x):
    for i, j in uop.parallel(range(1, x.shape[0] - 1), range(1, x.shape[1] - 1)):
        out[i, j] = x[i - 1, j] + x[i + 1, j] - x[i, j - 1] * x[i, j + 1]


def transposed(out, x):
    for i, j in uop.parallel(6, 6):
        out[j, i] = x[i, j + 2] + x[0, j] * x[2, 3]


def strided_and_clamped(out, x):
    for i, j in uop.parallel(6, 5):
        out[i, 2 * j] = x[max(i - 1, 0), 9 - j]


def two_loops(out, x):
    for i, j in uop.parallel(*x.shape):
        out[i, j] = x[i, j] + 1
    for j in uop.parallel(x.shape[1]):
        out[0, j] *= 3


def recurrence(out, x):
    for i in range(1, x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = out[i - 1, j] + x[i, j]


def row_totals(out, x):
    for i in uop.parallel(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, 0] += x[i, j]


def last_column_wins(out, x):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, 0] = x[i, j]


def overlapping(out, x):
    for i in range(3):
        for j in range(5):
            out[0, i + j] = x[i, j]


def triangle(out, x):
    for i in uop.parallel(x.shape[0]):
        for j in range(i):
            out[i, j] = x[i, j]


def guarded_edge(out, x):
    for i, j in uop.parallel(*x.shape):
        if i + 1 < x.shape[0]:
            out[i, j] = x[i + 1, j]


def read_after_a_row(out, x):
    for i in range(x.shape[0]):
        before = out[0, 1]
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] + before


def run(function, **settings):
    """The names of the launches, once the answer has been checked against Python's."""
    expected, out = X[::-1] - 1, uop.asarray(X[::-1]) - 1
    function(expected, X * 2)
    x = uop.asarray(X)
    with uop.profile() as profile:
        uop.kernel(function, **settings)(out, x * 2)
        np.testing.assert_allclose(out.numpy(), expected, 1e-5, 1e-6)
    return [launch.name for launch in profile.launches]


def test_a_tensor_op_a_pointwise_kernel_and_a_reduction_are_one_launch():
    x = uop.asarray(X)
    with uop.profile() as profile:
        total = uop.sum(softplus(x * 2), axis=1).numpy()
    assert len(profile.launches) == 1
    doubled = 2 * X.astype(np.float64)
    expected = np.where(doubled > 1, doubled, np.logaddexp(0, doubled)).sum(axis=1)
    np.testing.assert_allclose(total, expected, 1e-5)


def test_it_stays_one_launch_once_sizes_have_become_variables():
    for rows in range(5, 14):
        x = uop.asarray(np.full((rows, 10), 3, np.float32))
        with uop.profile() as profile:
            total = uop.sum(softplus(x - 1)).item()
        assert total == 20 * rows and len(profile.launches) == 1


def test_without_the_pass_the_kernel_is_a_launch_of_its_own():
    with uop.options(disabled_passes=("raise_kernels",)):
        assert "in_place" in run(in_place)


@pytest.mark.parametrize(
    "function", [in_place, conditional, stencil, transposed, strided_and_clamped, two_loops]
)
def test_a_pointwise_kernel_becomes_tensor_ops(function):
    assert function.__name__ not in run(function)


@pytest.mark.parametrize("boundscheck", [True, False])
@pytest.mark.parametrize(
    "function",
    [
        recurrence,
        row_totals,
        last_column_wins,
        overlapping,
        triangle,
        guarded_edge,
        read_after_a_row,
    ],
)
def test_any_other_kernel_stays_a_call(function, boundscheck):
    names = run(function, boundscheck=boundscheck)
    assert function.__name__ in names


def test_a_check_that_the_shapes_do_not_prove_still_raises():
    out = uop.zeros((6, 9))
    uop.kernel(in_place)(out, uop.asarray(X))
    with pytest.raises(IndexError, match=r"out\[i, j\]"):
        out.numpy()


def test_a_kernel_whose_checks_the_shapes_prove_is_fused_into_one_launch():
    x, out = uop.asarray(X), uop.zeros(X.shape)
    with uop.profile() as profile:
        uop.kernel(in_place)(out, x * 2)
        total = uop.sum(out, axis=1).numpy()
    np.testing.assert_allclose(total, (2 * X + np.arange(10)).sum(axis=1), 1e-5)
    assert len(profile.launches) == 1
    np.testing.assert_allclose(out.numpy(), 2 * X + np.arange(10), 1e-5)


def test_a_kernel_that_is_called_many_times_is_analysed_once(monkeypatch):
    from uop_codegen.loops import raising

    analysed, specialise = [], raising._specialise
    monkeypatch.setattr(raising, "_specialise", lambda *x: analysed.append(x) or specialise(*x))
    kernels, x, expected = (uop.kernel(in_place), uop.kernel(recurrence)), uop.asarray(X), X.copy()
    out = x + 0
    for kernel in kernels * 3:
        kernel(out, x)
        kernel.python(expected, X)
    np.testing.assert_allclose(out.numpy(), expected, 1e-4, 1e-4)
    assert len(analysed) == 2
