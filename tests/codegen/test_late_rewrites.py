"""Each late rewrite, as an expression before and after."""

import math

import numpy as np
import pytest

from support import ulps
from support.cpu_kernels import assert_same
from support.elementwise_kernels import apply
from uop import dtypes
from uop.dtypes import float16, float32, int32, uint32, uint64
from uop.ir import Group, Math, Ops, Stage, UOp, render
from uop.plugins import PassContext
from uop.runtime.description import Description
from uop.settings import Options
from uop_codegen.late import late_rewrites

x, y, z = (UOp.variable(name, dtype=float32) for name in "xyz")
n, k = (UOp.variable(name, dtype=int32) for name in "nk")
u, v = (UOp.variable(name, dtype=uint32) for name in "uv")
i, j = (UOp.variable(name, 0, 1000) for name in "ij")
h, p = UOp.variable("h", dtype=float16), UOp.variable("p", dtype=dtypes.bool_)


def late(node, lacking=(), **options):
    """On a device that has every op but those that it is lacking."""
    ops = Group.ELEMENTWISE.difference(lacking)
    native = frozenset((op, dtype) for op in ops for dtype in dtypes.BY_NAME.values())
    device = Description("test", Stage.LOOPS, frozenset(dtypes.TENSOR_DTYPES), native)
    return late_rewrites(node, PassContext(device, Options(**options)))


def fast(node):
    return node.replace(arg=Math.FAST)


def by_text(case):
    return render(case) if isinstance(case, UOp) else ""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (n * 8, "n << 3"),
        (8 * n, "n << 3"),
        (n // 8, "n >> 3"),
        (n % 8, "n & 7"),
        (i.apply(Ops.TRUNCDIV, i, 8), "i >> 3"),
        (i.apply(Ops.REM, i, 8), "i & 7"),
        (x / 4.0, "x * 0.25"),
        (x / -0.5, "x * -2.0"),
        (n // 0, "0"),
        (u // 3, "mulhi(u, 2863311531) >> 1"),
        (u % 3, "u - (mulhi(u, 2863311531) >> 1) * 3"),
        (u // 7, "(u - mulhi(u, 613566757) >> 1) + mulhi(u, 613566757) >> 2"),
        (i // 3, "index(uint64(i) * 683 >> 11)"),
        (i // j, "truncdiv(i, j)"),
        (i % j, "rem(i, j)"),
        (x * -1, "-x"),
        (x + y * -1, "x - y"),
        (-y + x, "x - y"),
        (x - -y, "x + y"),
        (fast(fast(x * y) + z), "muladd(x, y, z)"),
        (fast(z + fast(x * y)), "muladd(x, y, z)"),
        (fast(fast(x * y) - z), "muladd(x, y, -z)"),
        (fast(z - fast(x * y)), "muladd(-x, y, z)"),
        (~(n < k), "k <= n"),
        (~(n <= k), "k < n"),
        (~x.eq(y), "x != y"),
        (~x.ne(y), "x == y"),
        ((~p).where(x, y), "y if p else x"),
        (x.maximum(0.0), "0.0 if x < 0.0 else x"),
        (x.minimum(6.0), "6.0 if 6.0 < x else x"),
        (x.maximum(math.nan), 'float("nan")'),
    ],
    ids=by_text,
)
def test_a_cheaper_form_is_chosen(before, after):
    assert render(late(before)) == after


@pytest.mark.parametrize(
    "node",
    [
        pytest.param(i * 8, id="an index times a stride"),
        pytest.param(n * 6, id="no power of two"),
        pytest.param(x * 8.0, id="a float is not shifted"),
        pytest.param(x / 3.0, id="an inexact reciprocal"),
        pytest.param(h / 2.0**-20, id="a reciprocal that overflows"),
        pytest.param(x * y + z, id="a product outside fast math"),
        pytest.param(fast(fast(x * y) + z) / fast(x * y), id="a product with another use"),
        pytest.param(~(x < y), id="an order that NaN may break"),
        pytest.param(n // k, id="a native flooring division"),
        pytest.param(x.maximum(y), id="a native maximum"),
    ],
)
def test_an_expression_is_left_alone(node):
    assert late(node) is node


def test_truncating_a_dividend_that_may_be_negative_is_not_a_shift():
    for op in (Ops.TRUNCDIV, Ops.REM):
        assert late(n.apply(op, n, 8), fast_division=False) is n.apply(op, n, 8)


@pytest.mark.parametrize(
    ("lacking", "before", "after"),
    [
        (Ops.MAX, n.maximum(k), "k if n < k else n"),
        (Ops.MIN, x.minimum(y), "y if y != y else y if y < x else x"),
        (Ops.MULHI, u.apply(Ops.MULHI, u, v), "uint32(uint64(u) * uint64(v) >> 32)"),
        (Ops.FLOORDIV, n // k, "truncdiv(n, k) - int32(rem(n, k) != 0 and rem(n, k) ^ k < 0)"),
        (Ops.MOD, n % k, "rem(n, k) + k if rem(n, k) != 0 and rem(n, k) ^ k < 0 else rem(n, k)"),
        (Ops.NEG, x * -1, "x * -1.0"),
        (Ops.SUB, x + -y, "x + -y"),
        (Ops.MULADD, fast(fast(x * y) + z), "x * y + z"),
    ],
    ids=by_text,
)
def test_no_op_is_used_that_the_device_lacks(lacking, before, after):
    assert render(late(before, lacking=[lacking])) == after


def test_a_broadcast_constant_counts_as_a_constant():
    vector = UOp(Ops.BROADCAST, int32.vec(4), (n,))
    eight = UOp(Ops.BROADCAST, int32.vec(4), (UOp.const(8, int32),))
    assert late(vector * eight) is vector << 3


def test_a_high_product_of_wide_lanes_is_built_from_words():
    scalar = UOp.variable("w", dtype=uint64)
    vector = UOp(Ops.BROADCAST, uint64.vec(8), (scalar,))
    assert late(scalar.apply(Ops.MULHI, scalar, scalar)).op is Ops.MULHI
    assert all(w.op is not Ops.MULHI for w in late(vector.apply(Ops.MULHI, vector, 3)).toposort())


@pytest.mark.parametrize("options", [Options(), Options(decompose=True)], ids=["default", "forced"])
@np.errstate(all="ignore")
def test_rewrites_of_floats_keep_nan_infinity_and_signed_zero(options):
    def arithmetic(a, b):
        return [a * -1, a + b * -1, -b + a, a - -b, a / 4.0, a / -(2.0**-126), ~(a < b)]

    def build(a, b):
        return [a.maximum(b), a.minimum(b), a.maximum(1.0), a.minimum(1.0), *arithmetic(a, b)]

    special = ulps.special_values(np.float32)
    a, b = (each.ravel() for each in np.meshgrid(special, special))
    results = apply(build, a, b, lanes=4, options=options)
    extremes = [np.maximum(a, b), np.minimum(a, b), np.maximum(a, 1), np.minimum(a, 1)]
    np.testing.assert_array_equal(results[:4], extremes)  # Either zero is right.
    for actual, expected in zip(results[4:], arithmetic(a, b), strict=True):
        assert_same(actual, expected)
