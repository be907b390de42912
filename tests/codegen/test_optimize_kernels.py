"""The optimiser on kernels from the frontend, those of `benchmarks/statements.py` among them."""

import copy
import importlib
from pathlib import Path

import numpy as np
import pytest

import uop
from support.loop_cases import context
from uop.ir import Ops
from uop.runtime.planning.lowering import lower
from uop_codegen.optimize import optimize


@pytest.fixture
def statements(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("statements")


def count(kernel, op):
    return sum(node.op is op for node in kernel.toposort())


def test_no_kernel_of_the_benchmark_gets_longer(statements):
    rows = list(statements.rows())
    assert [row for row in rows if row.after > row.before] == []
    assert len(rows) >= 20 and any(row.is_gradient and row.after < row.before for row in rows)


def test_every_kernel_of_the_benchmark_agrees_with_python(statements):
    for name, (kernel, arguments, _) in statements.EXAMPLES.items():
        ours, pythons = copy.deepcopy(arguments), copy.deepcopy(arguments)
        found, expected = [kernel(*ours), *ours], [kernel.python(*pythons), *pythons]
        for got, wanted in zip(found, expected, strict=True):
            assert got is wanted is None or np.allclose(got, wanted, rtol=1e-12, atol=0), name


def test_a_large_local_that_is_never_stored_is_its_initial_constant():
    @uop.kernel
    def pick(n, k):
        ones = np.ones((n, 3))
        return ones[k, 1] * 2.0

    before = pick.graph(100, 5)
    after = optimize(before)
    assert [count(before, op) for op in (Ops.ALLOC, Ops.FOR, Ops.LOAD)] == [1, 1, 1]
    assert [count(after, op) for op in (Ops.ALLOC, Ops.FOR, Ops.LOAD)] == [0, 0, 0]
    assert pick(100, 5) == 2.0
    with pytest.raises(IndexError):
        pick(100, 100)


def test_casts_of_a_forwarded_constant_are_folded():
    @uop.kernel
    def narrow(x):
        x[0] = 300.75
        return np.uint8(np.int32(x[0]))

    assert count(narrow.graph(np.zeros(1)), Ops.CAST) > 0
    assert count(optimize(narrow.graph(np.zeros(1))), Ops.CAST) == 0
    assert narrow(np.zeros(1)) == 300 % 256


def test_a_store_of_one_zero_is_not_taken_for_the_other():
    @uop.kernel
    def zeros(x):
        x[0] = 0.0
        first = 1.0 / x[0]
        x[0] = -0.0
        return first, 1.0 / x[0]

    assert zeros(np.ones(1)) == (np.inf, -np.inf)


def test_a_store_is_not_forwarded_past_an_argument_that_overlaps():
    @uop.kernel
    def shadow(x, y):
        x[1] = 1.0
        y[0] = 2.0
        return x[1]

    data = np.zeros(4)
    assert (shadow(data, data[1:]), shadow(data, np.zeros(3))) == (2.0, 1.0)


def test_atomics_whose_old_values_are_used_stay_in_their_sides():
    @uop.kernel
    def draw(counter, n):
        ticket = uop.atomic_add(counter, 0, 1) if n < 3 else uop.atomic_add(counter, 0, 2) + 10
        return ticket, counter[0]

    assert [draw(np.array([5]), n) for n in (0, 4)] == [(5, 6), (15, 7)]


@pytest.mark.parametrize(("is_on", "stores"), [(True, 1), (False, 2)])
def test_the_option_turns_the_optimiser_off(is_on, stores):
    @uop.kernel
    def twice(x):
        x[0] = 1.0
        x[0] = 2.0

    with uop.options(optimize=is_on):
        options = uop.current_options()
    assert count(lower(twice.graph(np.zeros(1)), context(options)), Ops.STORE) == stores
