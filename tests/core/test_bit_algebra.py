"""Fields of bits and conditions reach their short forms, and keep their value for every input."""

import itertools
from random import Random

import pytest

from uop import dtypes
from uop.ir import UOp, evaluate, render, simplify

word = UOp.variable("word", dtype=dtypes.uint32)
p, q = (UOp.variable(name, dtype=dtypes.bool_) for name in "pq")
i, j = (UOp.variable(name, dtype=dtypes.int32) for name in "ij")
f, g = (UOp.variable(name, dtype=dtypes.float32) for name in "fg")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (word >> 3 >> 2, "word >> 5"),
        (word << 3 << 2, "word << 5"),
        ((word >> 8 & 0xFF) >> 4, "word >> 12 & 15"),
        ((word >> 8 & 0xFF) >> 4 & 3, "word >> 12 & 3"),
        (word >> 24 & 0xFF, "word >> 24"),
        (i >> 24 & 0xFF, "i >> 24 & 255"),
        (p | (q & p), "p"),
        (p | (~p & q), "p or q"),
        ((p & q) | (~q & p), "p"),
        ((i < j) | (j <= i), "True"),
        ((f < g) | (g <= f), "f < g or g <= f"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_an_expression_reaches_its_short_form(before, after):
    assert render(simplify(before)) == after


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.uint8], ids=str)
def test_chains_of_shifts_and_masks_keep_their_value_for_every_byte(dtype):
    random = Random(0)
    for _ in range(60):
        before = UOp.variable("x", dtype=dtype)
        for _ in range(4):
            count = random.choice([0, 1, 1, 2, 2, 3, 7, 8, 100, -1])
            mask = random.choice([3, 15, 63, 127, -2, random.randrange(256)])
            before = random.choice([before >> count] * 2 + [before & mask] * 2 + [before << count])
        after = simplify(before)
        for x in range(dtype.min, dtype.max + 1):
            assert evaluate(after, {"x": x}) == evaluate(before, {"x": x}), (render(before), x)


def test_conditions_keep_their_value_in_every_case():
    random = Random(0)
    leaves = [p, ~p, q, ~q, i < j, j <= i, f < g, g <= f]

    def condition(depth):
        if depth == 0 or random.random() < 0.25:
            return random.choice(leaves[: random.choice([2, 4, 8, 8])])
        left, right = condition(depth - 1), condition(depth - 1)
        return random.choice([left & right, left | right])

    cases = itertools.product([False, True], [False, True], [0, 1], [0.0, 1.0, float("nan")])
    values = [dict(zip("pqif", case, strict=True), j=1, g=1.0) for case in cases]
    for before in [condition(3) for _ in range(300)]:
        after = simplify(before)
        assert [evaluate(after, x) for x in values] == [evaluate(before, x) for x in values]
