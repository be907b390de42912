"""The elementary functions on `cpu` keep to the errors that `docs/math.md` states."""

import math
from functools import cache

import ml_dtypes
import numpy as np
import pytest

import uop
from support import ulps
from support.cpu_kernels import assert_same, options_for
from support.elementwise_kernels import apply, lowered, ops_in
from uop.dtypes import float32, float64, int16
from uop.ir import Group, Math, Ops, UOp

COUNTS = {np.float16: 5000, ml_dtypes.bfloat16: 5000, np.float32: 30_000, np.float64: 600}
WHOLE = (np.float32, np.float64)
SHORT_LIMITS = {np.float32: 2**17, np.float64: 2**26}


@cache
def cases(op, dtype):
    arguments = ulps.arguments(op, dtype, COUNTS[dtype])
    return arguments, ulps.true_values(op, *arguments)


def assert_within_bound(op, actual, arguments, truth=None):
    errors = ulps.errors(actual, truth or ulps.true_values(op, *arguments))
    i = errors.argmax()
    call = f"{op.name}({', '.join(repr(float(x[i])) for x in arguments)})"
    assert errors[i] <= ulps.BOUNDS[op], f"{call} = {actual[i]!r} is off by {errors[i]} ULP"


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_measure_counts_last_places_and_wrong_special_values(dtype):
    x = np.array([4, 4, 4, 1, 0, -1, -1, np.inf], dtype)
    step = np.spacing(dtype(2))
    actual = np.array([2, 2 + 3 * step, 2 - step, -0.0, np.nan, np.nan, 0, np.inf], dtype)
    errors = ulps.errors(actual, ulps.true_values(Ops.LOG2, x))
    assert errors.tolist() == [0, 3, 1, np.inf, np.inf, 0, np.inf, 0]


def test_the_hardest_angles_include_the_one_known_to_be_nearest_to_a_multiple_of_half_pi():
    assert math.ldexp(6381956970095103, 797) in ulps.hardest_angles(np.float64)


# `baseline` has no fused multiply-add, and no conversion of halves.
@pytest.mark.parametrize("target", [None, "baseline"])
@pytest.mark.parametrize("dtype", COUNTS, ids=lambda dtype: dtype.__name__)
@pytest.mark.parametrize("op", ulps.BOUNDS, ids=lambda op: op.name)
def test_scalars_and_vectors_agree_and_are_within_the_bound(op, dtype, target):
    arguments, truth = cases(op, dtype)
    options = options_for(target)
    (scalar,), (vector,) = (
        apply(lambda *x: [x[0].apply(op, *x)], *arguments, lanes=lanes, options=options)
        for lanes in (1, 4 if target else 8)
    )
    assert_within_bound(op, vector, arguments, truth)
    with np.errstate(invalid="ignore"):
        assert_same(scalar, vector)
    if op in (Ops.SIN, Ops.COS, Ops.TANH, Ops.ERF):  # The algebra relies on this.
        assert not (np.abs(vector[np.isfinite(truth[0])]) > 1).any()


@pytest.mark.parametrize("dtype", [np.float16, *WHOLE])
@pytest.mark.parametrize("op", ulps.BOUNDS, ids=lambda op: op.name)
def test_tensors_get_the_same_accuracy_through_the_whole_pipeline(op, dtype):
    arguments, truth = cases(op, dtype)
    actual = getattr(uop, op.name.lower())(*[uop.asarray(x, device="cpu") for x in arguments])
    assert_within_bound(op, actual.numpy(), arguments, truth)


@pytest.mark.parametrize("dtype", WHOLE)
def test_powers_of_two_and_their_logarithms_are_exact(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers, exponents = np.ldexp(dtype(1), exponents), exponents.astype(dtype)

    def build(n, power):
        return [n.apply(Ops.EXP2, n), 2.0**n, n.apply(Ops.LOG2, power)]

    np.testing.assert_array_equal(apply(build, exponents, powers), [powers, powers, exponents])


@pytest.mark.parametrize("dtype", [np.float16, *WHOLE])
def test_constant_exponents_keep_to_the_bound_of_pow(dtype):
    exponents = (-3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 5, math.inf, math.nan)
    (x,) = ulps.arguments(Ops.LOG, dtype, 20_000 if dtype is np.float32 else 150)
    results = apply(lambda x: [x**y for y in exponents], x, lanes=4)
    for y, actual in zip(exponents, results, strict=True):
        assert_within_bound(Ops.POW, actual, [x, np.full_like(x, y)])


def test_a_small_constant_exponent_or_a_base_of_two_needs_no_logarithm():
    x = UOp.variable("x", dtype=float32)
    assert lowered(x**3.0) is x * x * x
    assert lowered(2.0**x) is lowered(x.apply(Ops.EXP2, x))


def sine_and_cosine(x, mode=None):
    return [UOp(op, x.dtype, (x,), mode) for op in (Ops.SIN, Ops.COS)]


def branches_in(*nodes):
    return sum(node.op is Ops.IF for node in lowered(UOp.sink(*nodes)).toposort())


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
def test_huge_angles_cost_one_branch_and_only_where_they_can_occur(dtype):
    limit = SHORT_LIMITS[dtype.numpy.type]
    anything = UOp.variable("x", dtype=dtype)
    assert branches_in(*sine_and_cosine(anything)) == 1
    assert branches_in(*sine_and_cosine(UOp.variable("x", -2 * limit, 0, dtype))) == 1
    assert branches_in(*sine_and_cosine(UOp.variable("x", -limit, limit, dtype))) == 0
    assert branches_in(*sine_and_cosine(UOp.variable("n", dtype=int16).cast(dtype) * 0.1)) == 0
    assert branches_in(*sine_and_cosine(anything.apply(Ops.TANH, anything) * 6.0)) == 0
    assert branches_in(*sine_and_cosine(anything, Math.FAST)) == 0


@pytest.mark.parametrize("target", [None, "baseline"])
@pytest.mark.parametrize("dtype", WHOLE)
def test_fast_math_is_accurate_up_to_the_short_limit_and_bounded_beyond_it(dtype, target):
    (x,), _ = cases(Ops.SIN, dtype)
    short = np.abs(x) <= SHORT_LIMITS[dtype]
    results = apply(lambda x: sine_and_cosine(x, Math.FAST), x, options=options_for(target))
    for op, actual in zip((Ops.SIN, Ops.COS), results, strict=True):
        truth = [part[short] for part in cases(op, dtype)[1]]
        assert_within_bound(op, actual[short], [x[short]], truth)
        assert (np.abs(actual[np.isfinite(x)]) <= 1).all()
        assert np.isnan(actual[~np.isfinite(x)]).all()


@pytest.mark.parametrize("op", ulps.BOUNDS, ids=lambda op: op.name)
def test_float32_needs_no_wider_float_and_no_memory(op):
    x, y = (UOp.variable(name, dtype=float32) for name in "xy")
    graph = lowered(x**y if op is Ops.POW else x.apply(op, x))
    assert float64 not in {node.dtype for node in graph.toposort()}
    assert ops_in(graph).isdisjoint({Ops.LOAD, *Group.TRANSCENDENTAL})
