"""Each elementwise op means what `docs/ir.md` says. The answers come from Python's own numbers."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from support.cpu_kernels import assert_same
from uop import dtypes
from uop.dtypes import bfloat16, float16, float32, float64
from uop.ir import Ops, tensors
from uop_interp import evaluate

NAN, INF = math.nan, math.inf


def apply(build, dtype, *columns):
    arrays = [np.array(column, dtype.numpy) for column in columns]
    nodes = [tensors.buffer(number, "interp", dtype, x.size) for number, x in enumerate(arrays)]
    graph = nodes[0].apply(build, *nodes) if isinstance(build, Ops) else build(*nodes)
    return evaluate(graph, dict(enumerate(arrays)))[0]


def truncated(a, b):
    return math.trunc(Fraction(a, b))


INTEGER_OPS = {
    Ops.ADD: lambda a, b, bits: a + b,
    Ops.SUB: lambda a, b, bits: a - b,
    Ops.MUL: lambda a, b, bits: a * b,
    Ops.MULHI: lambda a, b, bits: a * b >> bits,
    Ops.FLOORDIV: lambda a, b, bits: a // b if b else 0,
    Ops.MOD: lambda a, b, bits: a % b if b else 0,
    Ops.TRUNCDIV: lambda a, b, bits: truncated(a, b) if b else 0,
    Ops.REM: lambda a, b, bits: a - b * truncated(a, b) if b else 0,
    Ops.SHL: lambda a, b, bits: a << (b if 0 <= b < bits else bits),
    Ops.SHR: lambda a, b, bits: a >> (b if 0 <= b < bits else bits),
    Ops.MAX: lambda a, b, bits: max(a, b),
    Ops.XOR: lambda a, b, bits: a ^ b,
}


@pytest.mark.parametrize("op", INTEGER_OPS)
@pytest.mark.parametrize("dtype", dtypes.INTEGERS, ids=str)
def test_integers_wrap_and_never_trap(dtype, op):
    near = {0, 1, 2, 7, dtype.bits - 1, dtype.bits, dtype.max // 3, dtype.max}
    values = [x for x in {*near, *map(operator.neg, near), dtype.min} if x >= dtype.min]
    pairs = list(itertools.product(values, repeat=2))
    exact = [INTEGER_OPS[op](a, b, dtype.bits) for a, b in pairs]
    expected = [(x - dtype.min) % 2**dtype.bits + dtype.min for x in exact]
    assert apply(op, dtype, *zip(*pairs, strict=True)).tolist() == expected


@pytest.mark.parametrize("dtype", [float16, bfloat16, float32, float64], ids=str)
@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        (Ops.MAX, ([NAN, 1, -INF], [1, NAN, 2]), [NAN, NAN, 2]),
        (Ops.MIN, ([NAN, 1, -INF], [1, NAN, 2]), [NAN, NAN, -INF]),
        (Ops.DIV, ([1, -1, 0, -0.0], [0, 0, 0, 3]), [INF, -INF, NAN, -0.0]),
        (Ops.REM, ([5.5, -5.5, 1, -4, 3], [2, 2, 0, 2, INF]), [1.5, -1.5, NAN, -0.0, 3]),
        (Ops.POW, ([-INF, NAN, -2, -2, 0], [0.5, 0, 3, 0.5, -1]), [INF, 1, -8, NAN, INF]),
        (Ops.ROUND, ([0.5, 1.5, 2.5, -0.5],), [0, 2, 2, -0.0]),
        (Ops.FLOOR, ([-0.5, 0.5, -0.0],), [-1, 0, -0.0]),
        (Ops.CEIL, ([-0.5, 0.5, INF],), [-0.0, 1, INF]),
        (Ops.TRUNC, ([-1.5, -0.5, 1.5],), [-1, -0.0, 1]),
        (Ops.NEG, ([0, -0.0, INF],), [-0.0, 0, -INF]),
        (Ops.ABS, ([-0.0, -3, NAN],), [0, 3, NAN]),
        (Ops.SQRT, ([-1, -0.0, 9],), [NAN, -0.0, 3]),
        (Ops.LOG2, ([0, -1, 8],), [-INF, NAN, 3]),
        (Ops.EXP2, ([-INF, 3, 2000],), [0, 8, INF]),
        (Ops.ERF, ([-INF, -0.0, NAN],), [-1, -0.0, NAN]),
        (Ops.MULADD, ([INF, 0, -0.0, 2], [0, 3, 3, 3], [1, -0.0, -0.0, INF]), [NAN, 0, -0.0, INF]),
    ],
)
def test_floats_keep_their_special_values(op, operands, expected, dtype):
    actual = apply(op, dtype, *operands)
    assert actual.dtype == dtype.numpy
    assert_same(actual, np.array(expected, np.float64))


@pytest.mark.parametrize("op", [Ops.EXP, Ops.LOG, Ops.SIN, Ops.COS, Ops.TANH, Ops.ERF])
def test_a_float32_function_is_the_rounded_float64_one(op):
    x = np.linspace(0.01, 9, 50, dtype=np.float32)
    expected = np.float32([getattr(math, op.name.lower())(float(value)) for value in x])
    np.testing.assert_array_equal(apply(op, float32, x), expected)


def test_only_not_equal_is_true_with_nan():
    answers = {
        op: apply(op, float32, [NAN], [NAN]).item() for op in (Ops.LT, Ops.LE, Ops.EQ, Ops.NE)
    }
    assert answers == {Ops.LT: False, Ops.LE: False, Ops.EQ: False, Ops.NE: True}


@pytest.mark.parametrize("scale", [0, 450, -520])
def test_a_multiply_add_rounds_once(scale):
    a, b = np.random.default_rng(0).normal(size=(2, 200)) * 2.0**scale
    c = -(a * b) * np.repeat([1.0, 1 + 2.0**-30], 100)
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(a, b, c, strict=True)]
    assert apply(Ops.MULADD, float64, a, b, c).tolist() == list(map(float, exact))


def test_a_float32_multiply_add_does_not_round_through_float64():
    # The sum lies just under a tie, onto which float64 would round it.
    a, b, c = 2.0**-12 * (1 + 2.0**-23), 2.0**-12 * (1 - 2.0**-23), 1 + 2.0**-23
    assert apply(Ops.MULADD, float32, [a], [b], [c]).item() == c


@pytest.mark.parametrize(
    ("source", "target", "values", "expected"),
    [
        (float32, dtypes.int8, [NAN, INF, -INF, -1.9, 127.9, 128], [0, 127, -128, -1, 127, 127]),
        (float64, dtypes.uint64, [-5, 2.0**63, 2.0**64], [0, 2**63, 2**64 - 1]),
        (float64, dtypes.int64, [2.0**63, -(2.0**64)], [2**63 - 1, -(2**63)]),
        (dtypes.int32, dtypes.uint8, [-1, 257], [255, 1]),
        (float32, dtypes.bool_, [NAN, -0.0, 0.25], [True, False, True]),
        (float64, bfloat16, [1 + 2.0**-8, 1 + 2.0**-8 + 2.0**-40], [1, 1 + 2.0**-7]),
        (float64, float16, [1 + 2.0**-11 + 2.0**-40, 65520], [1 + 2.0**-10, INF]),
        (dtypes.int64, bfloat16, [2**62 + 2**54 + 1], [2.0**62 + 2.0**55]),
        (dtypes.int64, float32, [2**53 + 2**29 + 1], [2.0**53 + 2.0**30]),
    ],
)
def test_a_cast_rounds_once_and_saturates(source, target, values, expected):
    assert apply(lambda x: x.cast(target), source, values).tolist() == expected


def test_a_bitcast_keeps_the_bits():
    assert apply(lambda x: x.bitcast(dtypes.uint32), float32, [-0.0, 1]).tolist() == [
        0x80000000,
        0x3F800000,
    ]


def test_threefry_gives_the_published_answers():
    counters, keys = [0, 2**64 - 1, 0x85A308D3243F6A88], [0, 2**64 - 1, 0x0370734413198A2E]
    expected = [0x99BA4EFE6B200159, 0xBB002BE71CB996FC, 0x483DF7A0C4923A9C]
    assert apply(Ops.THREEFRY, dtypes.uint64, counters, keys).tolist() == expected
