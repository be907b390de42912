"""Every function gives what array-api-strict gives, for seeded random arguments."""

import inspect
import operator
import warnings

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import uop
from support.array_api_calls import ALL, BOOL, CALLS, ELEMENTWISE, FLOATS, Draw, call
from uop_conformance.comparisons import assert_close, assert_same

EFFORTS = pytest.mark.parametrize("examples", [6, pytest.param(100, marks=pytest.mark.slow)])
ROUNDED = """
    acos acosh asin asinh atan atanh atan2 cos cosh exp expm1 hypot log log10 log1p log2 logaddexp
    pow sin sinh tan tanh linspace mean var std prod cumulative_prod linalg.vector_norm
    linalg.matrix_norm linalg.matrix_power
"""
EITHER_ZERO = """
    maximum minimum max min clip sum cumulative_sum matmul tensordot vecdot linalg.trace
    unique_values
"""
CANCELLING = {"logaddexp", "linspace", "var", "std", "linalg.matrix_power"}


def for_examples(examples, check):
    """The first example is the simplest, and so does not count."""
    chosen = settings(
        max_examples=examples + 1,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        chosen(given(st.data())(lambda data: check(Draw(data.draw))))()


def converted(xp, value):
    if isinstance(value, np.ndarray):
        return xp.asarray(value, copy=True)
    if isinstance(value, np.dtype):
        return getattr(xp, value.name)
    if isinstance(value, list | tuple):
        return type(value)(converted(xp, item) for item in value)
    return value


def run(xp, name, arguments):
    keywords = {key: converted(xp, value) for key, value in arguments.keywords.items()}
    return operator.attrgetter(name)(xp)(*converted(xp, arguments.args), **keywords)


def assert_matches(name, found, expected):
    if isinstance(expected, list | tuple):
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for one, other in zip(found, expected, strict=True):
            assert_matches(name, one, other)
    elif name in ("finfo", "iinfo"):
        limits = {key: value for key, value in vars(expected).items() if key != "dtype"}
        assert {key: getattr(found, key) for key in limits} == limits
        assert getattr(strict, found.dtype.name) == expected.dtype
    elif name == "result_type":
        assert getattr(strict, found.name) == expected
    elif not hasattr(expected, "__dlpack__"):
        assert (type(found), found) == (type(expected), expected)
    else:
        assert_same_array(name, found, np.from_dlpack(expected))


def assert_same_array(name, found, expected):
    if name.startswith("empty"):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    elif name in ROUNDED.split() and expected.dtype in FLOATS:
        slack = 16 * np.finfo(expected.dtype).eps if name in CANCELLING else 0
        assert_close(found, expected, name, atol=slack)
        zeros = (expected == 0) & (found.numpy() == 0) & (name in ELEMENTWISE)
        assert (np.signbit(found.numpy()) == np.signbit(expected))[zeros].all()
    elif name in EITHER_ZERO.split():
        assert_close(found, np.sort(expected) if "unique" in name else expected, name, ulps=0)
    else:
        assert_same(found, expected, name)


def compare(name, arguments):
    assert_matches(name, run(uop, name, arguments), run(strict, name, arguments))


def test_no_function_goes_uncompared():
    functions = {name for name in strict.__all__ if inspect.isfunction(getattr(strict, name))}
    functions |= {f"linalg.{name}" for name in uop.linalg.__all__ if name not in functions}
    rest = functions - {*CALLS, *ELEMENTWISE}
    assert {name for name in rest if "array_" not in name} == {"imag", "linalg.norm"}


@EFFORTS
@pytest.mark.parametrize("name", CALLS)
def test_a_function_matches(name, examples):
    for_examples(examples, lambda draw: compare(name, CALLS[name](draw)))


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        return np.array(
            [0, 1, 2, 7, limits.bits, limits.max, limits.min, max(limits.min, -1)], dtype
        )
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, 0.5, 1, 2.5, 3, limits.max, np.inf], dtype)
    return np.array([*sizes, *-sizes, np.nan], dtype)


def allowed(name, operands):
    """Integers have no negative shifts or powers."""
    *others, last = operands
    if ("shift" in name or name == "pow") and last.dtype.kind == "i":
        return [*others, np.asarray(last & np.iinfo(last.dtype).max)]
    return operands


def arity(name):
    return len(inspect.signature(getattr(strict, name)).parameters)


def compare_on_every_dtype(name, draw):
    """Every pair of edge values and some random ones, at one length, so that one kernel serves."""
    every = []
    for dtype in ELEMENTWISE[name]:
        grids = np.meshgrid(*[edges(dtype)] * arity(name))
        operands = [np.concat([np.resize(x, 17 * 17), draw.array([dtype], (7,))]) for x in grids]
        every.append(call(*allowed(name, operands)))
    found = [run(uop, name, arguments) for arguments in every]
    uop.realize(*found)
    assert_matches(name, found, [run(strict, name, arguments) for arguments in every])


@EFFORTS
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_function_matches_on_every_dtype(name, examples):
    for_examples(examples // 2, lambda draw: compare_on_every_dtype(name, draw))


def mixed_operands(name, draw):
    dtypes = ELEMENTWISE[name]
    family = [dtype for dtype in draw.family() if dtype in dtypes] or dtypes[:1]
    a, b = allowed(name, [draw.array(family, shape) for shape in draw.shapes(2)])
    number = True if family == BOOL else draw.one(2, 0, 1, 3, *([0.5, -1.0] * (family == FLOATS)))
    return draw.one((a, b), (a, number), (number, b))


@EFFORTS
def test_operands_are_broadcast_and_promoted(examples):
    def check(draw):
        name = draw.one(*(name for name in ELEMENTWISE if arity(name) == 2))
        compare(name, call(*mixed_operands(name, draw)))

    for_examples(examples * 8, check)


OPERATORS = """
    add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:pow
    and_:bitwise_and or_:bitwise_or xor:bitwise_xor lshift:bitwise_left_shift
    rshift:bitwise_right_shift eq:equal ne:not_equal lt:less le:less_equal gt:greater
    ge:greater_equal
"""


@EFFORTS
@pytest.mark.parametrize(("spelling", "name"), [pair.split(":") for pair in OPERATORS.split()])
def test_an_operator_matches_also_in_place(spelling, name, examples):
    plain = getattr(operator, spelling)
    in_place = getattr(operator, "i" + spelling.strip("_"), plain)

    def outcomes(xp, operands):
        a, b = converted(xp, operands)
        result = plain(a, b)
        fits = (getattr(a, "shape", None), getattr(a, "dtype", None)) == (
            result.shape,
            result.dtype,
        )
        return [result, in_place(a, b), a] if fits else [result]

    def check(draw):
        operands = mixed_operands(name, draw)
        assert_matches(name, outcomes(uop, operands), outcomes(strict, operands))

    for_examples(examples // 2, check)


def basic_key(draw, x):
    key = draw.draw(hnp.basic_indices(x.shape, allow_newaxis=True, allow_ellipsis=False))
    return (*(key if isinstance(key, tuple) else (key,)), ...)


def mask_key(draw, x):
    return draw.array(BOOL, x.shape[: draw.int(0, x.ndim)])


def array_key(draw, x):
    shapes = draw.shapes(x.ndim) if x.ndim else ()
    return tuple(draw.indices(size, shape) for size, shape in zip(x.shape, shapes, strict=True))


def mixed_key(draw, x):
    """Beyond the standard: a mask among slices, new axes and integers."""
    first = draw.int(0, x.ndim)
    last = draw.int(first, x.ndim)
    around = [draw.one(slice(None), slice(None, None, -2), -1) for _ in x.shape]
    mask = draw.array(BOOL, x.shape[first:last])
    return (*around[:first], mask, *[None] * draw.flag(), *around[last:])


@EFFORTS
@pytest.mark.parametrize(
    ("make_key", "xp"), [(basic_key, np), (mask_key, strict), (array_key, strict), (mixed_key, np)]
)
def test_an_index_reads_and_writes_the_same_elements(make_key, xp, examples):
    def check(draw):
        x = draw.array(ALL, dims=draw.one(2, 1, 0), side=1)
        key = make_key(draw, x)
        found, own_key = converted(uop, [x, key])
        assert_same(found[own_key], np.asarray(operator.getitem(*converted(xp, [x, key]))))
        shape = x[key].shape
        value = draw.array([x.dtype], shape[draw.int(0, len(shape)) :])
        found[own_key] = uop.asarray(value)
        x[key] = value  # The strict library writes through no integer arrays.
        assert_same(found, x)

    for_examples(examples * 3, check)


@pytest.fixture
def opencl():
    if "opencl" not in uop.devices():
        pytest.skip("no OpenCL device is installed")
    with uop.options(device="opencl"):
        yield


SAMPLE = "argsort cumulative_prod tensordot log10 nextafter"
WIDER_SAMPLE = "sort searchsorted unique_all nonzero roll repeat linalg.vector_norm expm1 atan2"


@pytest.mark.parametrize(
    "name",
    [*SAMPLE.split(), *(pytest.param(x, marks=pytest.mark.slow) for x in WIDER_SAMPLE.split())],
)
@pytest.mark.usefixtures("opencl")
def test_a_sample_matches_on_opencl(name):
    if name in CALLS:
        for_examples(2, lambda draw: compare(name, CALLS[name](draw)))
    else:
        for_examples(1, lambda draw: compare_on_every_dtype(name, draw))


@pytest.mark.slow
@pytest.mark.usefixtures("opencl")
def test_long_rows_sort_on_opencl():
    array = np.random.default_rng(0).integers(-(1 << 20), 1 << 20, (2, 40_001))
    assert_same(uop.argsort(array), np.argsort(array, stable=True))
