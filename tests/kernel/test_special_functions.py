"""Special functions, the parts of a float, modular powers and norms, against CPython."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import uop
from uop_conformance.comparisons import agree


def mapped(function, x):
    @uop.kernel
    def apply(x, out):
        for i in range(len(x)):
            out[i] = function(x[i])

    out = np.empty_like(x)
    apply(x, out)
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "exact", "reach"),
    [
        (math.erfc, mpmath.erfc, 28),
        (math.gamma, mpmath.gamma, 190),
        (math.lgamma, lambda x: mpmath.log(abs(mpmath.gamma(x))), 1000),
    ],
)
def test_a_special_function_is_within_its_stated_error(function, exact, reach, dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    near = [centre + 10 ** random.uniform(-5, 0, 30) for centre in (-3, 0, 1, 2)]
    spread = [random.uniform(-size, size, 300) for size in (3, reach / 4, reach)]
    x = np.concatenate([*near, *spread, [1e-30, -1e-30]]).astype(dtype)
    with mpmath.workprec(96), np.errstate(over="ignore"):
        expected = np.array([float(exact(mpmath.mpf(float(v)))) for v in x]).astype(dtype)
    found = mapped(function, x)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    floor = np.where((x < 0) & (function is math.lgamma), 4, limits.tiny)
    scale = np.maximum(abs(expected), floor)[is_finite]
    assert (abs(found[is_finite] - expected[is_finite]) / scale).max() <= 8 * limits.eps


def test_special_functions_have_the_edges_of_c():
    inf, nan = math.inf, math.nan
    x = np.array([0.0, -0.0, -1, -2, -1e300, 1e308, inf, -inf, nan])
    edges = {
        math.gamma: [inf, -inf, nan, nan, nan, inf, inf, nan, nan],
        math.lgamma: [inf] * 8 + [nan],
        math.erfc: [1, 1, math.erfc(-1), math.erfc(-2), 2, 0, 0, 2, nan],
    }
    for function, expected in edges.items():
        np.testing.assert_allclose(mapped(function, x), expected, rtol=1e-15)
    assert mapped(math.gamma, np.arange(1.0, 24)).tolist() == list(map(math.factorial, range(23)))
    assert mapped(math.lgamma, np.array([1.0, 2.0])).tolist() == [0, 0]


SIZES = [0.0, 5e-324, 1.5e-323, 3e-310, 2.0**-1022, 0.1, 1.0, 1.5, 2.0, 3.0, 5.0, 1e200]
FLOATS = [x * sign for x in (*SIZES, np.finfo(float).max, math.inf) for sign in (1, -1)]


def test_the_parts_and_neighbours_of_a_float_are_exact():
    def f(x, y):
        return *math.frexp(x), math.ulp(x), math.nextafter(x, y)

    kernel = uop.kernel(f)
    for x, y in itertools.product([*map(float, FLOATS), math.nan], repeat=2):
        assert repr(kernel(x, y)) == repr(f(x, y)), (x, y)


def test_remainder_rounds_its_quotient_to_even():
    @uop.kernel
    def kernel(x, y):
        return math.remainder(x, y)

    for x, y in itertools.product(map(float, FLOATS), repeat=2):
        expected = math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)
        assert repr(kernel(x, y)) == repr(expected), (x, y)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_float_is_scaled_and_stepped_in_its_own_type(dtype):
    kernel = uop.kernel(lambda x, n: (math.ldexp(x, n), *math.frexp(x), math.nextafter(x, 9)))
    limits = np.finfo(dtype)
    shifts = [0, 1, 24, 127, 149, 270, 1023, 1074, 1075, 2090, 2**31 - 1]
    for x in map(dtype, (0, 3 * limits.smallest_subnormal, -0.7, 1.5, limits.max, math.inf)):
        for n in (*shifts, *(-n for n in shifts)):
            with np.errstate(all="ignore"):
                expected = np.ldexp(x, n), *np.frexp(x), np.nextafter(x, dtype(9))
            assert kernel(x, n) == tuple(map(float, expected)), (x, n)


def test_pow_takes_a_modulus_of_any_size():
    @uop.kernel
    def power(base: uop.int64, exp: uop.int64, mod: uop.int64):
        return pow(base, exp, mod=mod)

    numbers = [0, 1, -1, 2, -7, 12, 2**31, 2**32 + 15, 2**61 - 1, 2**63 - 1, 1 - 2**63]
    for arguments in itertools.product(numbers, repeat=3):
        try:
            expected = pow(*arguments)
        except ValueError:
            with pytest.raises(ValueError, match="of pow"):
                power(*arguments)
        else:
            assert power(*arguments) == expected, arguments
    with pytest.raises(OverflowError):
        power(2, 3, -(2**63))
    with pytest.raises(uop.CompileError, match=r"pow\(x, 2, 5\)\)\(1.5\)\n +\^"):
        uop.kernel(lambda x: pow(x, 2, 5))(1.5)


def test_perm_counts_ordered_choices():
    def f(n, k):
        return math.perm(n, k), math.perm(k)

    kernel = uop.kernel(f)
    for n, k in itertools.product((0, 5, 20), (0, 3, 20)):
        agree(kernel, n, k)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_norm_takes_an_order(dtype):
    def f(m):
        norm = np.linalg.norm
        of_vector = [norm(m[0], order) for order in (0, 1, 2, 3, 0.5, np.inf, -np.inf)]
        of_matrix = [norm(m, ord=order) for order in ("fro", 1, -1, np.inf, -np.inf)]
        return of_vector, of_matrix, norm(m[1], -1), norm(m, 1, axis=0), norm(m, np.inf, 1)

    agree(f, np.array([[3, 0, -4], [-1, 7, 2]], dtype), tolerance=1e-6)
