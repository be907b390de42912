"""The functions of `math` and NumPy, against NumPy's in a wider precision."""

import math

import numpy as np
import pytest

import uop
from uop_conformance.comparisons import agree
from uop_conformance.random_kernels import define

UNARY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh"
UNARY += " asinh acosh atanh fabs degrees radians isnan isinf isfinite"
CALLS = [f"{name}(x)" for name in UNARY.split()]
CALLS += [f"{name}(x, y)" for name in ("atan2", "hypot", "copysign", "pow", "fmod")]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_function_is_within_a_few_units_of_the_last_place(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    edges = [0.0, 1.0, 88.9, 710.0, math.inf, math.nan, limits.max, limits.tiny, 1 - limits.eps]
    edges = np.array([*edges, *(-x for x in edges)], dtype)
    spread = random.choice([-1, 1], 4000) * 10 ** random.uniform(-12, 12, 4000)
    plain = np.concatenate([random.uniform(-1.2, 1.2, 4000), random.uniform(-30, 30, 4000), spread])
    x = np.concatenate([plain, np.repeat(edges, len(edges))]).astype(dtype)
    y = np.concatenate([random.permutation(plain), np.tile(edges, len(edges))]).astype(dtype)
    text = "def f(a, b, out):\n    for i in range(len(a)):\n        x, y = a[i], b[i]\n"
    text += "".join(f"        out[{n}, i] = math.{call}\n" for n, call in enumerate(CALLS))
    found = np.zeros((len(CALLS), len(x)), dtype)
    with uop.options(verify=False):
        uop.kernel(define(text))(x, y, found)
    wide = {"np": np, "x": x.astype(np.longdouble), "y": y.astype(np.longdouble)}
    for call, row in zip(CALLS, found, strict=True):
        with np.errstate(all="ignore"):
            expected = eval(f"np.{call}", wide).astype(dtype)
        bounds = {"rtol": 4 * limits.eps, "atol": limits.smallest_subnormal}
        np.testing.assert_allclose(row, expected, err_msg=call, **bounds)
        is_zero = expected == 0
        assert (np.signbit(row) == np.signbit(expected))[is_zero].all(), call


def test_math_keeps_a_float_type_and_gives_nan_where_python_raises(device):
    @uop.kernel
    def f(x):
        return math.sqrt(x), math.sqrt(-x), math.log(-1), min(x, math.nan), max(math.nan, 1)

    root, *others = f(np.float32(2))
    assert root == np.sqrt(np.float32(2)) and np.isnan(others).all()


@pytest.mark.parametrize("x", [2.5, -2.5, 3.5, -0.2])
def test_rounding_gives_integers_as_in_python(x, device):
    def f(x):
        rounded = math.floor(x), math.ceil(x), math.trunc(x), round(x), int(x), round(2.5)
        return rounded, np.floor(x), divmod(x, 2), pow(x, 2), 2**-1, math.log(8 * abs(x), 3) > 3

    assert {type(item) for item in agree(f, x)[0]} == {int}


def test_random_numbers_have_their_distributions():
    @uop.kernel(default_float=uop.float32)
    def draw(out):
        for i in uop.parallel(out.shape[1]):
            out[0, i], out[1, i] = uop.random_uniform(1, i), uop.random_normal(2, i)

    uniform, normal = out = np.zeros((2, 100_000))
    draw(out)
    assert uniform.min() >= 0 and uniform.max() < 1
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.01)
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.5, 0.8413]), [-2, 0, 1], atol=0.03)


@pytest.mark.parametrize("default_float", [uop.float32, uop.float64])
def test_the_integer_functions_are_exact(default_float):
    @uop.kernel(default_float=default_float)
    def f(pairs, out):
        for i in uop.parallel(len(pairs)):
            n, k = pairs[i]
            out[i, 0] = math.gcd(n, -k, 360)
            out[i, 1] = math.lcm(n % 1000, -k)
            out[i, 2] = math.isqrt(n)
            out[i, 3] = math.comb(n % 67, k)
            out[i, 4] = math.factorial(k % 21)

    numbers = [*range(70), 3037000499**2 - 1, 3037000499**2, 2**63 - 1]
    pairs = np.array([(n, k) for n in numbers for k in (0, 1, 12, 20, 33)])
    agree(f, pairs, np.zeros((len(pairs), 5), np.int64))
    with pytest.raises(ValueError, match="isqrt must not be negative"):
        f(-pairs[5:6], np.zeros((len(pairs), 5), np.int64))


@pytest.mark.parametrize("x", [-2.75, -0.0, 3.0, 1 + 1e-12, math.inf, math.nan])
def test_the_functions_of_several_floats_agree_with_python(x):
    def f(x, v):
        products = math.prod((x, 2)), math.prod(v, start=3)
        near = math.isclose(x, 1), math.isclose(x, math.inf), math.isclose(x, 0, abs_tol=2.8)
        return math.modf(x), math.dist((x, 1), v), products, near

    agree(f, x, np.array([0.5, 4.0]), tolerance=1e-15)


def test_round_takes_a_number_of_digits():
    def f(x, n, v):
        return round(x), round(x, 2), round(x, -1), round(n, 1), round(n, -2), np.round(v, 1)

    for x, n in ((-12.3456, 250), (2.5, -351)):
        agree(f, x, n, np.array([0.25, -7.77], np.float32))


def test_numpy_gives_its_own_integers_and_bools_and_math_gives_pythons():
    def f(n, dt, small, x):
        widened = np.minimum(n, 200) + small[0], np.abs(n) * small[0], np.clip(n, 0, 9) * small[0]
        chosen = np.where(n > 0, 100, 0) + small[0]
        counts = math.isnan(x[0]) + math.isnan(x[0]), math.isclose(x[1], 2) + math.isclose(x[1], 2)
        return widened, chosen, counts, ~np.isnan(dt), np.fmod(-(2**60) - n, 2**59)

    agree(f, 101, math.nan, np.array([250], np.uint8), np.array([math.nan, 2.0]))


def test_a_mean_does_not_overflow_and_nested_tuples_are_transposed():
    def f(halves, integers):
        return np.mean(halves), np.mean(integers, 0), np.transpose(((1, 2), (3, 4)))

    agree(f, np.full(2, 60000, np.float16), np.full((2, 2), 2**62))
