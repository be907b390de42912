"""A node's bounds hold every value that it can have, and are tight where codegen needs it."""

import math

import pytest

from support.expressions import Indices, Typed
from uop.dtypes import float32, int8, int32, uint8
from uop.ir import Ops, UOp, loops, render, tensors

r, s = loops.new_range(8), UOp.variable("s", -3, 5)
byte, f = UOp.variable("byte", dtype=uint8), UOp.variable("f", 1, 2, float32)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [Typed, Indices])
def test_no_value_lies_outside_the_bounds(kind, seed):
    for case in range(seed * 100, seed * 100 + 100):
        made = kind(case)
        for node, values in made.values(made.expression()).items():
            known = [value for value in values.tolist() if value == value]
            low, high = node.bounds
            assert not known or low <= min(known) <= max(known) <= high, (case, render(node))


@pytest.mark.parametrize(
    ("node", "bounds"),
    [
        (r * 4 + s, (-3, 33)),
        (r * s, (-21, 35)),
        (s // 2, (-2, 2)),
        (s % 4, (0, 3)),
        (r % 100, (0, 7)),
        (r // (s + 3), (0, 7)),
        (s.maximum(0).minimum(4), (0, 4)),
        ((s < 0).where(r, 20), (0, 20)),
        (r < 8, (1, 1)),
        (loops.new_range(s), (0, 4)),
        (byte >> 4, (0, 15)),
        (byte & 6, (0, 6)),
        (byte.cast(int32) + 1, (1, 256)),
        pytest.param(byte + 1, (0, 255), id="a sum that may wrap"),
        pytest.param(byte.cast(int8), (-128, 127), id="a cast that may wrap"),
        pytest.param(f.cast(int32), (0, 2), id="NaN converts to 0"),
        pytest.param(f < 3.0, (0, 1), id="NaN compares false"),
        (f * -2.0, (-4, -2)),
        (f.apply(Ops.EXP, f), (0, math.inf)),
        (tensors.flip(tensors.iota(5), [0]), (0, 4)),
    ],
)
def test_bounds_are_as_tight_as_expected(node, bounds):
    assert node.bounds == bounds


def test_padding_adds_zero_to_the_bounds():
    assert tensors.pad(tensors.iota(5) + 1, [1], [7]).bounds.low <= 0


def test_a_choice_of_the_lesser_or_the_greater_is_as_tight_as_min_and_max():
    assert (r < s).where(r, s).bounds == (-3, 5)
    assert (r < s).where(s, r).bounds == (0, 7)
