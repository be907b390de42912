"""Values at which a rule that is true of the integers would leave the 64 bits of an index."""

import itertools

import numpy as np
import pytest

import uop
from proofs.prover import Outcome, prove_equal
from uop.ir import UOp, evaluate, loops, render, simplify
from uop_conformance.random_kernels import define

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


def test_divisors_merge_where_their_product_is_computed_already():
    x, n, m = UOp.variable("x", 0), UOp.variable("n", 1, 2**48), UOp.variable("m", 1, 2**48)
    assert simplify(x % n + x // n % m * n + x // (n * m) * n * m) is x
    assert render(simplify((x + loops.new_range(n * m * 3)) // n // m)).endswith(" // (m * n)")


@pytest.mark.parametrize("largest", [2**48, 2**31 - 1])
def test_divisors_whose_product_may_overflow_stay_apart(largest):
    x, n, m, k = UOp.variable("x", 0), *(UOp.variable(name, 1, largest) for name in "nmk")
    for values in itertools.product([5, MOST], *[[3, 2**22, largest // 2 + 1]] * 3):
        for expression in (
            lambda x, n, m, k: x // n // m // k,
            lambda x, n, m, k: x % n + x // n % m * n + x // n // m % k * n * m,
        ):
            after = simplify(expression(x, n, m, k))
            assert evaluate(after, dict(zip("xnmk", values, strict=True))) == expression(*values)


WRAPPING = [
    *("n + 1 > n", "n - 1 < n", "n + k >= k", "-n < 0", "n + 3 < 5", "n + 1 == k + 2"),
    *("max(n + 1, n)", "min(n - 2, n)", "max(n + 1, 0) > n", "abs(n + 1)", "(n + 1) >> 1"),
    *("(n + 7) // 7", "(n + 7) % 7", "(n - k + 3) // 3 > 0", "int(np.int64(n + 1)) > n"),
    *("n > 0 and n + 5 > 3", "(n + 1 if k != 0 else n + 2) > n"),
]


@pytest.mark.parametrize("default", [{}, {"optimize": False}])
def test_a_kernel_compares_and_divides_what_its_integers_wrap_to(device, default):
    lines = [f"    out[{place}] = {text}" for place, text in enumerate(WRAPPING)]
    function = define("\n".join(["def f(out, n, k):", *lines]))
    kernel, (out, expected) = uop.kernel(function), np.zeros((2, len(WRAPPING)), np.int64)
    for n, k in itertools.product([MOST, MOST - 1, LEAST, LEAST + 1, -4], [MOST, LEAST, -1]):
        with uop.options(**default), np.errstate(over="ignore"):
            kernel(out, n, k)
            function(expected, np.int64(n), np.int64(k))
        assert [text for text, a, b in zip(WRAPPING, out, expected, strict=True) if a != b] == []


def test_products_of_small_integers_and_loop_variables_wrap_too(device):
    @uop.kernel
    def grows(a: int, b: int, start: int) -> tuple[bool, int]:
        total, n, steps = a * a - b * b + a * b, start, 0
        while n + 1 > n and steps < 9:
            n, steps = n + 1, steps + 1
        return total + a * b + a * a > total, steps

    assert grows(2**31 - 1, 2**31 - 1, MOST - 3) == (False, 3)
