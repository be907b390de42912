"""The functions that are built from other ops: their errors, and their slopes at every seam."""

import numpy as np
import pytest
import torch

import uop
from support.numpy_dtypes import BFLOAT16
from uop_conformance.comparisons import assert_close, assert_same

UNARY = "expm1 log1p log10 tan asin acos atan sinh cosh asinh acosh atanh"
SEAMS = [0, 1e-9, 0.3, 0.5, 0.7, 0.999, 1, 1.001, 3, 20, 20.5, 2.0**28, 1e12, 1e100]


def arguments(dtype, seed):
    rng = np.random.default_rng(seed)
    anything = np.frombuffer(rng.bytes(4000 * np.dtype(dtype).itemsize), dtype)
    return np.concat([anything, rng.uniform(-1, 1, 4000), rng.normal(0, 30, 4000)], dtype=dtype)


@pytest.mark.parametrize("name", [*UNARY.split(), "atan2", "hypot"])
def test_the_error_is_at_most_four_units_in_the_last_place(name):
    for dtype in (np.float32, np.float64):
        arrays = [arguments(dtype, seed) for seed in range(getattr(np, name).nin)]
        with np.errstate(all="ignore"):
            exact = getattr(np, name)(*(array.astype(np.longdouble) for array in arrays))
            found, rounded = getattr(uop, name)(*arrays).numpy(), exact.astype(dtype)
            errors = abs(found - exact) / np.spacing(abs(rounded))
        is_finite = np.isfinite(rounded)
        assert errors[is_finite].max() <= 4
        np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 37), (np.float64, 307)])
def test_log10_of_a_power_of_ten_is_whole(dtype, reach):
    exponents = np.arange(-reach, reach + 1)
    powers = np.array([float(f"1e{n}") for n in exponents], dtype)
    assert_same(uop.log10(powers), exponents.astype(dtype))


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)
def test_halves_round_once_and_step_by_their_own_spacing(dtype):
    x = np.array([-0.0, 1e-3, -0.5, 1, 9], dtype)
    assert_close(uop.expm1(x), np.expm1(x.astype(np.float64)).astype(dtype), ulps=0)
    assert_same(uop.nextafter(x, x[::-1]), np.nextafter(x, x[::-1]))


def slopes(name, *points):
    """The first derivatives, and then the second by the first argument."""

    def first(position):
        return uop.grad(lambda *x: getattr(uop, name)(*x).sum(), position)

    inputs = [uop.asarray(x, uop.float64) for x in points]
    second = uop.grad(lambda *x: first(0)(*x).sum())
    found = [function(*inputs) for function in (*map(first, range(len(points))), second)]
    uop.realize(*found)
    return [x.numpy() for x in found]


def assert_pytorchs_slopes(name, *points):
    *found, curvature = slopes(name, *points)
    inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in points]
    result = getattr(torch, name)(*inputs)
    firsts = torch.autograd.grad(result.sum(), inputs, create_graph=True)
    expected = [x.detach().numpy() for x in firsts]
    expected_curvature = torch.autograd.grad(firsts[0].sum(), inputs[0])[0].numpy()
    inside = ~result.isnan().numpy()
    for one, other in zip(found, expected, strict=True):
        # PyTorch's slope of expm1 is `result + 1`, which cancels.
        slack = 1e-16 * (name == "expm1")
        np.testing.assert_allclose(one[inside], other[inside], 1e-12, slack)
    tame = inside & np.isfinite(expected_curvature) & (abs(np.array(points)).max(0) < 100)
    np.testing.assert_allclose(curvature[tame], expected_curvature[tame], 1e-9, 1e-12)


@pytest.mark.parametrize("name", UNARY.split())
def test_a_function_of_one_number_has_pytorchs_derivatives(name):
    assert_pytorchs_slopes(name, [sign * float(x) for x in SEAMS for sign in (1, -1)])


@pytest.mark.parametrize("name", ["atan2", "hypot", "logaddexp"])
def test_a_function_of_two_numbers_has_pytorchs_derivatives(name):
    pairs = [(1, 1), (-2, 2), (0, 1), (1, 0), (-1, -0.0), (0.5, -3), (-40, 40)]
    assert_pytorchs_slopes(name, *zip(*pairs, strict=True))


def test_a_masked_term_of_logaddexp_has_no_slope():
    first, second, _ = slopes("logaddexp", [-np.inf, 2, -np.inf], [2, -np.inf, -np.inf])
    assert (first.tolist(), second.tolist()) == ([0, 1, 0.5], [1, 0, 0.5])
