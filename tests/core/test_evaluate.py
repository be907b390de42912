"""Scalar evaluation in Python agrees with the interpreter, which is written apart from it."""

import numpy as np
import pytest

from support.expressions import Indices, Typed
from uop.dtypes import float32
from uop.ir import Ops, UOp, evaluate, loops, render, substitute, tensors
from uop.ir.evaluate import compile_scalars


@pytest.mark.parametrize("kind", [Typed, Indices])
def test_evaluated_and_compiled_expressions_give_the_interpreters_values(kind):
    for seed in range(200):
        made = kind(seed)
        node = made.expression()
        expected = made.value(node)
        named = {leaf: UOp.variable(render(leaf), dtype=leaf.dtype) for leaf in made.points}
        node = substitute(node, named)
        compiled = compile_scalars([node])
        for point in range(3):
            given = {render(leaf): values[point] for leaf, values in made.points.items()}
            actual = [evaluate(node, given), *compiled(given)]
            np.testing.assert_equal(actual, [expected[point].item()] * 2, f"seed {seed}")


def test_a_multiply_add_rounds_once():
    a = UOp.const(1 + 2**-23, float32)
    assert evaluate(a * a - (1 + 2**-22)) == 0
    assert evaluate(a.apply(Ops.MULADD, a, a, -(1 + 2**-22))) == 2**-46


@pytest.mark.parametrize(
    "run",
    [evaluate, lambda node, given: compile_scalars([node])(given)[0]],
    ids=["once", "compiled"],
)
def test_a_variable_needs_a_value_or_a_binding(run):
    n = UOp.variable("n")
    assert run(tensors.bind(n, 5) * 2, {}) == 10
    with pytest.raises(ValueError, match=r"'n' has no value. Those given are \['m'\]"):
        run(n + 1, {"m": 1})
    with pytest.raises(ValueError, match="cannot evaluate a RANGE"):
        run(loops.new_range(4) + 1, {})
