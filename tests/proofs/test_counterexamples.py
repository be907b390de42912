"""Values at which a rule that is true of the integers would leave the 64 bits of an index."""

import numpy as np
import pytest

import uop
from proofs.prover import Outcome, prove_equal
from uop.ir import UOp, evaluate, render, simplify

MOST, LEAST = 2**63 - 1, -(2**63)


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        (lambda x, y, d: (x - 3) // 7, (MOST, 0, 1)),
        (lambda x, y, d: (x - 3) % 7, (MOST, 0, 1)),
        (lambda x, y, d: (x + 9 + y) % 7, (LEAST, -9, 1)),
        (lambda x, y, d: (x - d * 7 + y) // 7, (MOST, 7, 1)),
        (lambda x, y, d: (x - d + y) // d, (MOST, 3, 3)),
        (lambda x, y, d: x - 5 + y < 3, (MOST, 3, 1)),
        (lambda x, y, d: -x - y < 0, (MOST, 1, 1)),
        (lambda x, y, d: x // d // 4, (100, 0, MOST)),
        (lambda x, y, d: x % d + x // d % 4 * d, (100, 0, MOST)),
    ],
)
def test_no_overflow_is_brought_into_an_expression_that_had_none(expression, values):
    before = expression(UOp.variable("x"), UOp.variable("y"), UOp.variable("d", 1))
    after = simplify(before)
    assert evaluate(after, dict(zip("xyd", values, strict=True))) == expression(*values)
    assert prove_equal(before, after).outcome is Outcome.PROVED


def test_a_kernel_divides_what_is_near_the_largest_int(device):
    @uop.kernel
    def weeks_and_days(n: int, out: uop.Array[uop.int64, 1]):
        out[0], out[1] = (n - 3) // 7, (n - 3) % 7

    out = np.zeros(2, np.int64)
    weeks_and_days(MOST, out)
    assert tuple(out.tolist()) == divmod(MOST - 3, 7)


def test_divisions_by_sizes_still_merge():
    x, n, m = UOp.variable("x", 0), UOp.variable("n", 1, 2**48), UOp.variable("m", 1, 2**48)
    assert render(simplify(x // n // m)) == "x // (m * n)"
