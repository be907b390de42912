"""`simplify` never changes a value, and finds the forms that codegen relies on."""

import math
import random

import numpy as np
import pytest

from support.expressions import Indices, Typed
from uop import dtypes
from uop.dtypes import float32, float64, int32, int64, uint8
from uop.ir import Axis, AxisKind, Ops, PatternMatcher, UOp, graph_rewrite, loops, render, simplify
from uop.ir.algebra import RULES, linear_form, simplify_under
from uop.ir.evaluate import evaluate

CASES = 120
n, m = UOp.variable("n", 0, 1 << 20), UOp.variable("m", 0, 1 << 20)
s, t = UOp.variable("s", -1000, 1000), UOp.variable("t", 0, 1000)
r0, r1, r2, r3, r4 = (
    loops.new_range(size).replace(arg=Axis(number)) for number, size in enumerate([4, 8, 96, n, m])
)
f, w = UOp.variable("f", dtype=float32), UOp.variable("w", dtype=int32)
byte = UOp.variable("byte", dtype=uint8)
p, q = (UOp.variable(name, dtype=dtypes.bool_) for name in "pq")


def assert_equal(made, before, after, where=slice(None)):
    message = f"{render(before)}\nbecame\n{render(after)}"
    assert after.dtype is before.dtype, message
    expected, actual = made.value(before)[where], made.value(after)[where]
    if before.dtype.is_float:  # As text, NaN equals NaN and the zeros differ.
        expected, actual = (list(map(repr, x.tolist())) for x in (expected, actual))
    assert np.array_equal(actual, expected), message


def seeds(batch):
    return range(batch * CASES, (batch + 1) * CASES)


@pytest.mark.parametrize("batch", range(4))
def test_positions_and_conditions_keep_their_values(batch):
    for made in map(Indices, seeds(batch)):
        before = made.condition(3) if made.random.random() < 0.3 else made.expression()
        after = simplify(before)
        assert_equal(made, before, after)
        assert simplify(after) is after


@pytest.mark.parametrize("batch", range(4))
def test_positions_keep_their_values_wherever_the_mask_holds(batch):
    for made in map(Indices, seeds(batch)):
        valid = made.condition(1) & made.condition(1)
        before = made.expression(3)
        assert_equal(made, before, simplify_under(before, valid), made.value(valid))


@pytest.mark.parametrize("batch", range(4))
def test_wrapping_integers_and_floats_keep_their_bits(batch):
    for made in map(Typed, seeds(batch)):
        for before in [made.expression() for _ in range(3)]:
            assert_equal(made, before, simplify(before))


def broadcast(x):
    return UOp(Ops.BROADCAST, x.dtype.vec(4), (x,))


def lane(vector, number):
    return UOp(Ops.LANE, vector.dtype.scalar, (vector,), number)


def by_text(case):
    return render(case) if isinstance(case, UOp) else ""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (UOp.const(-7) // 2, "-4"),
        (UOp.const(250, uint8) + 250, "244"),
        ((r0 + 1) * 8 + r1 - r0 - 8, "r0 * 7 + r1"),
        ((r0 * 8 + r1) // 8, "r0"),
        ((r0 * 8 + r1) % 8, "r1"),
        ((r0 * 8 + r1) // 16, "r0 // 2"),
        ((r0 * 8 + s) % 8, "(s + 1000) % 8"),
        (r2 // 4 // 3, "r2 // 12"),
        (r2 % 12 % 4, "r2 % 4"),
        (r2 // 12 * 12 + r2 // 4 % 3 * 4 + r2 % 4, "r2"),
        ((t * n + r3) // n, "t"),
        ((t * n + r3) % n, "r3"),
        (((t * n + r3) * m + r4) // (n * m), "t"),
        (((t * n + r3) * m + r4) // m % n, "r3"),
        (r3 < n, "True"),
        (s - 2 >= 0, "1 < s"),
        (t // 4 < 3, "t < 12"),
        (r0 * 8 + r1 < 16, "r0 < 2"),
        ((64 - 16 * r0).minimum(16), "16"),
        ((t < 5) & (t < 7), "t < 5"),
        ((t < 2) & (t > 3), "False"),
        (p & q & ~p, "False"),
        (p.where(p.where(s, t), n), "s if p else n"),
        (w + 3 + 4, "w + 7"),
        (w.cast(int64).cast(int32), "w"),
        (f.cast(float64).cast(float32), "f"),
        (f.bitcast(int32).bitcast(float32), "f"),
        (p.cast(int32).ne(0), "p"),
        (lane(UOp(Ops.VECTOR, dtypes.index.vec(2), (s, t)), 1), "t"),
        (lane(broadcast(s), 3), "s"),
        (lane(broadcast(UOp.const(2)) + 1, 3), "3"),
        (f * 1.0 + -0.0, "f"),
        (f / 4.0, "f * 0.25"),
    ],
    ids=by_text,
)
def test_an_expression_reaches_its_simple_form(before, after):
    assert render(simplify(before)) == after


@pytest.mark.parametrize(
    "node",
    [
        *(f * 0.0, f + 0.0, f - f, f / f, f / 3.0, f.eq(f), ~(f < 1.0), f + 1.0 - 1.0),
        *(f.minimum(1.0) < 2.0, f.maximum(math.inf), f.cast(dtypes.float16).cast(float32)),
        *((byte + byte) // 2, w * 2 // 2, w < w + 1, w.cast(uint8).cast(int32), abs(w) < 0),
        *(t * n // n, t // n * n + t % n),
    ],
    ids=by_text,
)
def test_no_identity_is_used_that_nan_rounding_wrapping_or_a_zero_divisor_breaks(node):
    after = simplify(node)
    assert sorted(x.op for x in after.toposort()) == sorted(x.op for x in node.toposort())


def test_a_sum_is_one_node_in_whatever_order_it_was_written():
    terms, rng = [r0 * 3, r1, n * r3, s // 2, t, UOp.const(5)], random.Random(0)
    assert len({simplify(sum(rng.sample(terms, len(terms)))) for _ in range(20)}) == 1


def test_the_linear_form_gives_the_stride_of_each_range():
    form = linear_form((r0 * 8 + r1) * 3 + r3 * n - 2)
    assert form == ({r0: 24, r1: 3, n * r3: 1}, -2)
    assert linear_form(w * 2 + 1) == ({w * 2 + 1: 1}, 0)


def test_a_mask_simplifies_what_it_guards_and_nothing_else():
    valid, position = (t >= 2) & (t < 6), (t - 2) % 4
    assert render(simplify_under(position, valid)) == "t + -2"
    assert render(simplify_under((t - 2).maximum(0), valid)) == "t + -2"
    assert simplify_under((t < 8).where(s, n), valid) is s
    assert simplify_under((f < 1.0).where(s, n), valid & (f < 1.0)) is s
    assert simplify(position).op is Ops.MOD
    read = loops.index(loops.param(0, dtypes.index, 4), position)
    assert simplify_under(read, valid) is read


def test_gates_of_reads_are_folded():
    memory = loops.param(0, float32, 8)
    read = loops.load(memory, t, t < 8)
    assert simplify(loops.load(memory, r1, r1 > 7)) is UOp.const(0.0, float32)
    assert simplify((t < 8).where(read, 0.0)) is read
    assert simplify((t < 8).where(read, -0.0)).op is Ops.WHERE


@pytest.mark.parametrize("rules", [RULES, RULES + PatternMatcher(), PatternMatcher() + RULES])
def test_tagged_nodes_and_steps_of_reductions_keep_their_form(rules):
    step = loops.carry(r2, s, 0) + (r2 + t)
    for node in ((w + 0).replace(tag="kept"), step):
        assert graph_rewrite(node, rules).src[0] is node.src[0]
    ordered = loops.carry(loops.new_range(4, AxisKind.ORDERED), s, 0)
    assert graph_rewrite(ordered + 0, rules) is ordered


@pytest.mark.parametrize(
    ("position", "stride"), [(5, UOp.const(4)), (0, m)], ids=["5 * 4", "0 * m"]
)
def test_a_known_position_still_waits_for_its_bounds_check(position, stride):
    status = loops.param(0, int32, 1)
    check = UOp(Ops.ASSERT, status.dtype, (status, n > position), 1)
    after = simplify(loops.after(UOp.const(position), check) * stride * 2 + t)
    assert Ops.ASSERT in {node.op for node in after.toposort()}


def test_a_long_chain_is_folded_without_recursion():
    node = s
    for _ in range(3000):
        node += 1
    assert simplify(node) is s + 3000


def test_deeply_nested_divisions_keep_their_value_and_do_not_grow():
    def shuffled(x):
        for _ in range(40):
            x = x % 6 * 35 + x // 6
        return x

    expression = shuffled(UOp.variable("v", 0, 209))
    simple = simplify(expression)
    assert len(simple.toposort()) < 2 * len(expression.toposort())
    for value in (0, 1, 77, 209):
        assert evaluate(simple, {"v": value}) == shuffled(value)
