"""Kernel-level graphs give NumPy's answers, however their ranges are cut into tiles."""

import numpy as np
import pytest

from support.cpu_kernels import kernel, params
from uop.dtypes import float32
from uop.ir import AxisKind, Ops, Reduction, UOp, loops, verify
from uop.ir.loops import index, new_range, stage
from uop_interp import UndefinedBehaviorError, kernel_level, run_kernel

GRID = np.random.default_rng(0).integers(-9, 10, (5, 7)).astype(np.float32)
X, OUT = params(GRID, GRID)


@pytest.fixture(autouse=True, params=[1, 3, 16, 1 << 18])
def tile(request, monkeypatch):
    monkeypatch.setattr(kernel_level, "TILE", request.param)


def reduce(value, *ranges, op=Ops.ADD):
    return UOp(Ops.REDUCE, value.dtype, (value, *ranges), Reduction(op))


def run(result, n=0):
    graph, out = kernel(2, result, scalars=("n",)), np.zeros(35, np.float32)
    verify(graph)
    run_kernel(graph, [GRID.ravel(), out], [n])
    return out


def test_a_contraction():
    i, j, k = new_range(5), new_range(5), new_range(7)
    dot = reduce(index(X, i * 7 + k) * index(X, j * 7 + k), k)
    assert (run(stage(OUT, i * 5 + j, dot, [i, j]))[:25] == (GRID @ GRID.T).ravel()).all()


def test_a_staged_row_is_filled_again_for_each_point_of_its_open_ranges():
    i, j, k, m = new_range(5), new_range(7), new_range(7), new_range(7)
    row = stage(loops.alloc(float32, 7), j, index(X, i * 7 + j) * 2.0, [j])
    row = stage(row, 0, UOp.const(1, float32), [])
    shifted = index(row, 6 - m) - reduce(index(row, k), k, op=Ops.MAX)
    doubled = np.c_[np.ones(5), 2 * GRID[:, 1:]]
    expected = doubled[:, ::-1] - doubled.max(axis=1, keepdims=True)
    assert (run(stage(OUT, i * 7 + m, shifted, [i, m])) == expected.ravel()).all()


def test_a_range_whose_size_depends_on_an_outer_one():
    i = new_range(5)
    j = new_range(i)
    below = reduce(index(X, i * 7 + j), j)
    assert (run(stage(OUT, i, below, [i]))[:5] == np.tril(GRID, -1).sum(axis=1)).all()


def test_a_scan_starts_again_in_each_row():
    i, j = new_range(5), new_range(7, AxisKind.ORDERED)
    running = UOp(Ops.SCAN, float32, (index(X, i * 7 + j), j), Reduction(Ops.ADD))
    assert (run(stage(OUT, i * 7 + j, running, [i, j])) == GRID.cumsum(axis=1).ravel()).all()


@pytest.mark.parametrize(("combine", "expected"), [(None, GRID[-1]), (Ops.ADD, GRID.sum(axis=0))])
def test_repeated_positions_are_written_in_order(combine, expected):
    i = new_range(35, AxisKind.ORDERED)
    assert (run(stage(OUT, i % 7, index(X, i), [i], combine))[:7] == expected).all()


def test_a_false_gate_reads_zero_and_touches_nothing():
    i = new_range(35)
    moved = run(stage(OUT, i, index(X, i - 30, i >= 30), [i]))
    assert (moved == np.r_[np.zeros(30), GRID[0, :5]]).all()


@pytest.mark.parametrize("n", [-1, 0, 2])
def test_an_empty_reduction_gives_the_identity(n):
    k = new_range(UOp.variable("n", -1, 7))
    least = run(stage(OUT, 0, reduce(index(X, k), k, op=Ops.MIN), []), n)[0]
    assert least == GRID[0, : max(n, 0)].min(initial=np.inf)


def test_an_access_out_of_range_is_caught():
    i = new_range(35)
    with pytest.raises(UndefinedBehaviorError, match="position 35 is out of range for PARAM 0"):
        run(stage(OUT, i, index(X, i + 1), [i]))
    with pytest.raises(UndefinedBehaviorError, match="position -1 is out of range for PARAM 1"):
        run(stage(OUT, i - 1, index(X, i), [i]))


def test_an_element_that_was_never_staged_may_be_read_but_not_used():
    i, j = new_range(3), new_range(4)
    element = index(stage(loops.alloc(float32, 4), i, index(X, i), [i]), j)
    assert (run(stage(OUT, j, (j < 3).where(element, 8), [j]))[:4] == [*GRID[0, :3], 8]).all()
    with pytest.raises(UndefinedBehaviorError, match="element 3 of PARAM 1 depends on"):
        run(stage(OUT, j, element, [j]))
