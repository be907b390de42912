"""Every elementwise function and cast, on the edge values of every dtype, against NumPy."""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest

import uop
from support.numpy_dtypes import BFLOAT16, DTYPES, FLOATS, INTEGERS
from uop_conformance.comparisons import assert_close, assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, 2, 3, 7, 8 * dtype.itemsize, 100, high - 1, high, -1, -3, low + 1, low]
        return np.array([value for value in values if value >= low], dtype)
    limits = ml_dtypes.finfo(dtype)
    values = [0, limits.smallest_subnormal, 0.1, 0.5, 1, 1.5, 2.5, 3, 300, limits.max, math.inf]
    return np.array([*values, *(-float(value) for value in values), math.nan], dtype)


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]


def reference(function, *arrays):
    """NumPy's own bfloat16 loops come from a third party, so that dtype goes through float32."""
    if arrays[0].dtype != BFLOAT16:
        return function(*arrays)
    result = function(*(array.astype(np.float32) for array in arrays))
    return result.astype(BFLOAT16) if result.dtype == np.float32 else result


def computed(names, *arrays):
    """Each function's result. They are realized together, which compiles fewer kernels."""
    operands = [uop.asarray(array) for array in arrays]
    results = {name: getattr(uop, name)(*operands) for name in names}
    uop.realize(*results.values())
    return results.items()


@each_dtype
def test_exact_unary_functions_match_numpy(device, dtype):
    names = ["abs", "ceil", "floor", "trunc", "square", "logical_not"]
    names += ["isnan", "isinf", "isfinite", "signbit"]
    names += [] if dtype.kind == "b" else ["negative", "positive", "sign", "round"]
    names += ["sqrt", "reciprocal"] if dtype in FLOATS else ["bitwise_invert"]
    x = edges(dtype)
    for name, result in computed(names, x):
        assert_same(result, reference(getattr(np, name), x), name)


@pytest.mark.parametrize("dtype", [np.dtype(bool), np.dtype(np.int16), *FLOATS], ids=str)
def test_transcendental_functions_are_close_to_float64(device, dtype):
    x, wanted = edges(dtype), dtype if dtype in FLOATS else np.float32
    for name, result in computed(["exp", "exp2", "log", "log2", "sin", "cos", "tanh", "erf"], x):
        function = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
        assert_close(result, function(x.astype(np.float64)).astype(wanted), name, ulps=4)


@each_dtype
def test_exact_binary_functions_match_numpy(device, dtype):
    names = ["add", "multiply", "floor_divide", "remainder", "fmod"]
    names += ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    names += ["logical_and", "logical_or", "logical_xor"]
    names += [] if dtype.kind == "b" else ["subtract"]
    if dtype in FLOATS:
        names += ["divide", "copysign"]
    else:
        names += [f"bitwise_{name}" for name in ("and", "or", "xor", "left_shift", "right_shift")]
    a, b = pairs(dtype)
    for name, result in computed(names, a, b):
        assert_same(result, reference(getattr(np, name), a, b), name)


@each_dtype
def test_powers_and_extremes_match_numpy(device, dtype):
    a, b = pairs(dtype)
    b = b if dtype in FLOATS else np.maximum(b, dtype.type(0))
    for name, result in computed(["pow", "maximum", "minimum"], a, b):
        assert_close(result, reference(getattr(np, name), a, b), name, ulps=4 * (name == "pow"))


def test_a_constant_exponent_means_what_a_tensor_of_it_does(device):
    x = edges(np.dtype(np.float32))
    exponents = [0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 1.5]
    results = [uop.asarray(x) ** exponent for exponent in exponents]
    uop.realize(*results)
    for exponent, result in zip(exponents, results, strict=True):
        expected = np.power(x.astype(np.float64), np.full(x.shape, float(exponent)))
        assert_close(result, expected.astype(np.float32), str(exponent), ulps=4)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_divide_by_constants_as_numpys_do(device, dtype):
    x = edges(np.dtype(dtype))
    tensor = uop.asarray(x)
    cases = list(itertools.product(["floor_divide", "remainder", "fmod"], x.tolist()))
    results = [getattr(uop, name)(tensor, divisor) for name, divisor in cases]
    uop.realize(*results)
    for (name, divisor), result in zip(cases, results, strict=True):
        assert_same(result, getattr(np, name)(x, divisor), f"{name} by {divisor}")


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_truncating_division_rounds_toward_zero(device, dtype):
    a, b = np.array([7, -7, 7, -7, 6], dtype), np.array([2, 2, -2, -2, 3], dtype)
    assert_same(uop.trunc_divide(a, b), np.array([3, -3, -3, 3, 2], dtype))


def saturated(value, dtype):
    limits = np.iinfo(dtype)
    return 0 if math.isnan(value) else int(min(max(value, limits.min), limits.max))


@each_dtype
def test_casts_match_numpy_and_floats_saturate(device, dtype):
    x = edges(dtype)
    tensor = uop.asarray(x)
    results = [tensor.astype(target) for target in DTYPES]
    uop.realize(*results)
    for target, result in zip(DTYPES, results, strict=True):
        if dtype in FLOATS and target in INTEGERS:
            expected = np.array([saturated(float(value), target) for value in x], target)
        else:
            expected = (x.astype(np.float32) if dtype == BFLOAT16 else x).astype(target)
        assert_same(result, expected, str(target))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_bitcast_keeps_every_bit(device, dtype):
    bits = np.random.default_rng(0).integers(0, 256, 64 * dtype.itemsize, np.uint8)
    signed, unsigned = f"i{dtype.itemsize}", f"u{dtype.itemsize}"
    floats = uop.bitcast(bits.view(signed), dtype).realize()
    assert floats.numpy().tobytes() == bits.tobytes()
    assert_same(uop.bitcast(floats, np.dtype(unsigned)), bits.view(unsigned))


def promoted(a, b):
    """NumPy's rule, but for an integer with a float, and for bfloat16, which it lacks."""
    if (a in FLOATS) != (b in FLOATS):
        return a if a in FLOATS else b
    if BFLOAT16 in (a, b) and a != b:
        return np.result_type(np.float32, b if a == BFLOAT16 else a)
    return np.result_type(a, b)


def test_two_tensors_promote_as_in_numpy_except_that_a_float_wins():
    for a, b in itertools.product(DTYPES, DTYPES):
        assert (uop.ones(2, a) * uop.ones((), b)).dtype.numpy == promoted(a, b), (a, b)
        assert uop.result_type(a, b).numpy == promoted(a, b), (a, b)


@each_dtype
def test_python_numbers_are_weak_and_numpy_scalars_are_not(dtype):
    x = uop.ones(2, dtype)
    assert (True * x).dtype.numpy == dtype
    assert (2 * x).dtype.numpy == (np.int64 if dtype.kind == "b" else dtype)
    assert (2.0 * x).dtype.numpy == (x / x).dtype.numpy == (dtype if dtype in FLOATS else "f4")
    assert (np.float64(2) * x).dtype is uop.float64


def test_integers_compare_by_value_where_no_dtype_holds_both(device):
    signed, unsigned = np.array([-1, 2**62 + 1, 5]), np.array([2**64 - 1, 2**62, 5], np.uint64)
    for compare in (operator.lt, operator.ge, operator.eq, operator.ne):
        assert_same(compare(uop.asarray(signed), unsigned), compare(signed, unsigned))
        assert_same(compare(uop.asarray(unsigned), -1), compare(unsigned, -1))
        assert_same(compare(2**70, uop.asarray(signed)), compare(2**70, signed))


def test_operators_take_a_number_or_an_array_on_either_side():
    names = "add sub mul floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"
    x, column = np.array([1, 2, 5], np.int32), np.array([[3], [4]], np.int32)
    with uop.options(device="interp"):
        for name, other in itertools.product(names.split(), (3, column)):
            function = getattr(operator, name)
            assert_same(function(uop.asarray(x), other), function(x, other), name)
            assert_same(function(other, uop.asarray(x)), function(other, x), name)
        for found, expected in zip(divmod(7, uop.asarray(x)), divmod(7, x), strict=True):
            assert_same(found, expected)


@pytest.mark.parametrize(
    "shapes", [((3, 1), (4,), ()), ((2, 1, 4), (3, 1), (1,)), ((0, 1), (1, 3), (3,))], ids=str
)
def test_where_and_clip_broadcast_three_operands(device, shapes):
    generator = np.random.default_rng(0)
    a, b, c = (generator.standard_normal(shape, np.float32) for shape in shapes)
    assert_same(uop.where(a > 0, b, c), np.where(a > 0, b, c))
    assert_same(uop.clip(a, b, c), np.clip(a, b, c))


def test_clip_ignores_a_limit_beyond_the_dtype():
    assert_same(uop.clip(np.uint8([0, 9, 255]), -5, 1000), np.uint8([0, 9, 255]))
