"""Division and modulo by constants, through multiplication, against Python's integers."""

import random

import numpy as np
import pytest

from support.elementwise_kernels import apply, lowered, ops_in
from uop import dtypes
from uop.ir import Group, Ops, UOp
from uop.settings import Options


def truncated(a, b):
    return abs(a) // abs(b) * np.where((a < 0) == (b < 0), 1, -1)


DIVISIONS = {
    Ops.FLOORDIV: lambda a, b: a // b,
    Ops.MOD: lambda a, b: a % b,
    Ops.TRUNCDIV: truncated,
    Ops.REM: lambda a, b: a - b * truncated(a, b),
}


def expected(op, x, divisor, dtype):
    exact = DIVISIONS[op](x.astype(object), divisor) if divisor else np.zeros(x.size, object)
    return (exact % (1 << dtype.bits)).astype(f"u{dtype.itemsize}").view(dtype.numpy)


def check(x, divisors, dtype, *, limits=None, lanes=1, options=None):
    """With `limits`, the compiler knows that the dividend is within them, as it must be."""
    cases = [(op, divisor) for divisor in divisors for op in DIVISIONS]

    def build(n):
        n = n.cast(dtype)
        n = n.maximum(limits[0]).minimum(limits[1]) if limits else n
        results = [n.apply(op, n, divisor) for op, divisor in cases]
        return [result.cast(dtypes.as_dtype(x.dtype)) for result in results]

    results = apply(build, x, lanes=lanes, options=options)
    for (op, divisor), actual in zip(cases, results, strict=True):
        np.testing.assert_array_equal(actual, expected(op, x, divisor, dtype), f"{op} by {divisor}")


def hard_dividends(divisors, low, high, dtype, rng):
    """A multiplier that is too coarse fails first just below the largest multiples."""
    values = [0, 1, -1, low, high, *[rng.randint(low, high) for _ in range(40)]]
    for size in {abs(divisor) for divisor in divisors} - {0}:
        multiples = (size, -size, high // size * size, -(-low // size) * size)
        values += [multiple + step for multiple in multiples for step in (-1, 0, 1)]
    return np.array([value for value in values if low <= value <= high], dtype.numpy)


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.uint8], ids=str)
def test_every_dividend_and_divisor_of_8_bits(dtype):
    values = list(range(dtype.min, dtype.max + 1))
    for start in range(0, 256, 16):
        check(np.array(values, dtype.numpy), values[start : start + 16], dtype)


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", [*dtypes.INTEGERS, dtypes.index], ids=str)
def test_hard_cases_of_every_width(dtype, lanes):
    rng = random.Random(dtype.name)
    low, high = dtype.min + (dtype is dtypes.index), dtype.max  # An index never wraps.
    sizes = [0, 1, 3, 7, 8, 641, high // 2 + 2, high, rng.getrandbits(dtype.bits - 1)]
    divisors = {dtype.convert(sign * size) for size in sizes for sign in (1, -1)} | {dtype.min}
    divisors = sorted(divisors)
    check(hard_dividends(divisors, low, high, dtype, rng), divisors, dtype, lanes=lanes)


@pytest.mark.parametrize("seed", range(30))
def test_bounds_on_the_dividend_never_change_the_answer(seed):
    rng = random.Random(seed)
    dtype = rng.choice([dtypes.int16, dtypes.int32, dtypes.uint32, dtypes.uint64, dtypes.index])
    high = min((1 << rng.choice([8, 16, 31, 32, 33, rng.randint(2, 62)])) - 1, dtype.max)
    low = max(rng.choice([0, 0, high // 2, -high, -high - 1]), dtype.min)
    divisors = [7, *[rng.getrandbits(rng.randint(2, high.bit_length())) for _ in range(4)]]
    divisors += [-divisors[-1]] * dtype.is_signed
    x = hard_dividends(divisors, low, high, dtype, rng)
    check(x, divisors, dtype, limits=(low, high), lanes=rng.choice([1, 4]))


@pytest.mark.parametrize("op", DIVISIONS, ids=lambda op: op.name)
@pytest.mark.parametrize("dtype", [*dtypes.INTEGERS, dtypes.index], ids=str)
def test_a_division_is_left_only_with_fast_division_off(dtype, op):
    n = UOp.variable("n", dtype=dtype)
    assert not ops_in(lowered(n.apply(op, n, 7))) & Group.DIVISION
    assert ops_in(lowered(n.apply(op, n, 7), Options(fast_division=False))) & Group.DIVISION


@pytest.mark.parametrize(
    "options",
    [Options(fast_division=False), Options(decompose=True)],
    ids=["no fast division", "decompose"],
)
@pytest.mark.parametrize("dtype", [dtypes.int32, dtypes.int64, dtypes.uint64], ids=str)
def test_options_change_no_quotient(dtype, options):
    divisors = [dtype.convert(divisor) for divisor in (0, -1, 7, -7, 16, dtype.max)]
    x = hard_dividends(divisors, dtype.min, dtype.max, dtype, random.Random(0))
    check(x, divisors, dtype, options=options)


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.uint8], ids=str)
def test_flooring_by_truncating_holds_for_every_divisor_given_at_run_time(dtype):
    values = np.arange(dtype.min, dtype.max + 1, dtype=dtype.numpy)
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    results = apply(lambda a, b: [a // b, a % b], a, b, options=Options(decompose=True))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(results, [a // b, a % b])
