"""The tensor-level ops give NumPy's answers, write no input, and refuse what has no meaning."""

import numpy as np
import pytest

from support.loop_programs import collatz_kernel, collatz_steps
from uop.dtypes import float16, float32, int32
from uop.errors import CompileError, DTypeError, ShapeError
from uop.ir import Fault, Ops, Placement, Portion, Transfer, UOp, loops, tensors, verify
from uop_interp import UndefinedBehaviorError, evaluate

DATA = np.array([[3, -1, 4], [1, -5, 9]], np.int32)
PLACES = np.array([4, 0, 4], np.int32)
X = tensors.reshape(tensors.buffer(0, "interp", int32, 6), (2, 3))
VALUES = tensors.buffer(1, "interp", int32, 3)
POSITIONS, N = VALUES.cast(tensors.iota(1).dtype), UOp.variable("n", 0, 9)
ROWS = [tensors.shrink(X, [row, 0], [1, 3]) for row in range(2)]


def run(graph, **variables):
    verify(graph)
    buffers = {0: DATA.copy(), 1: PLACES.copy()}
    results = evaluate(graph, buffers, variables)
    assert (buffers[0] == DATA).all() and (buffers[1] == PLACES).all()
    return results


def sharded(axis):
    return UOp(Ops.SHARD, int32, (X,), Placement(("interp", "cpu"), axis))


CASES = {
    "permute": (tensors.permute(X, (1, 0)), DATA.T),
    "flip": (tensors.flip(X, [1]), DATA[:, ::-1]),
    "expand": (tensors.expand(X, (2, 2, 3)), [DATA, DATA]),
    "pad": (tensors.pad(X, [1, 0], [3, 5]), np.pad(DATA, ((1, 0), (0, 2)))),
    "shrink": (tensors.shrink(X, [1, 0], [1, 2], [1, 2]), DATA[1:, ::2]),
    "shrink to nothing": (tensors.shrink(X, [2, 0], [0, 3]), DATA[2:]),
    "sum": (tensors.reduce(X, Ops.ADD, [1]), [6, 5]),
    "product": (tensors.reduce(X, Ops.MUL, [0, 1]), 540),
    "maximum of nothing": (
        tensors.reduce(tensors.shrink(X, [0, 0], [2, 0]), Ops.MAX, [1]),
        [-(2**31)] * 2,
    ),
    "scan": (tensors.scan(X, Ops.MIN, 1), [[3, -1, -1], [1, -5, -5]]),
    "gather": (tensors.gather(X, POSITIONS), [-5, 3, -5]),
    "assign": (tensors.assign(X, tensors.iota(3) * 2, VALUES), [[4, -1, 0], [1, 4, 9]]),
    "the last write wins": (
        tensors.scatter(X, POSITIONS, tensors.iota(3).cast(int32)),
        [[1, -1, 4], [1, 2, 9]],
    ),
    "scatter and add": (
        tensors.scatter(X, POSITIONS, UOp.const(10, int32), Ops.ADD),
        [[13, -1, 4], [1, 15, 9]],
    ),
    "a bound size": (tensors.iota(tensors.bind(N, 2) + 1).cast(int32), [0, 1, 2]),
    "a check that holds": (tensors.check(X, loops.TRUE, Fault("IndexError", "")), DATA),
    "copy": (UOp(Ops.COPY, int32, (X,), Transfer("interp", "cpu")), DATA),
    "hint": (UOp(Ops.CONTIGUOUS, int32, (X,)), DATA),
    "a split tensor is still whole": (tensors.reduce(sharded(0), Ops.ADD, [0]), [4, -6, 13]),
    "a replicated tensor counts once": (sharded(None) + sharded(1), 2 * DATA),
    "all-reduce": (UOp(Ops.ALL_REDUCE, int32, (*ROWS, ROWS[0]), Ops.ADD), [[7, -7, 17]]),
    "all-gather": (
        UOp(Ops.ALL_GATHER, int32, (tensors.flatten(ROWS[0]),) * 2, 3),
        [[3, -1, 4], [3, -1, 4]],
    ),
    "reduce-scatter": (
        UOp(
            Ops.REDUCE_SCATTER,
            int32,
            tuple(map(tensors.flatten, ROWS)),
            Portion(Ops.MAX, (1, 2), 1),
        ),
        [-1, 9],
    ),
    "all-reduce by maximum": (UOp(Ops.ALL_REDUCE, int32, tuple(ROWS), Ops.MAX), [[3, -1, 9]]),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_the_expected_array(name):
    graph, expected = CASES[name]
    np.testing.assert_array_equal(run(graph)[0], np.array(expected, np.int32), strict=True)


def test_a_call_gives_new_versions_and_the_old_ones_stay():
    total = tensors.shrink(VALUES, [0], [1])
    steps, new_total = tensors.call(collatz_kernel(6), [X, total], writes=(0, 1))
    expected = np.vectorize(collatz_steps)(DATA)
    results = [x.tolist() for x in run(UOp.sink(steps, new_total, X))]
    assert results == [expected.tolist(), [4 + expected.sum()], DATA.tolist()]


def test_a_failed_check_is_raised_before_what_it_guards_runs():
    gathered = tensors.gather(X, POSITIONS + N)
    guarded = tensors.check(gathered, N < 2, Fault("IndexError", "too far"))
    assert run(guarded, n=1)[0].tolist() == [9, -1, 9]
    with pytest.raises(IndexError, match="too far"):
        run(guarded, n=7)


def test_a_long_sum_of_halves_does_not_stall():
    ones = tensors.expand(UOp.const(1, float16), (5000,))
    assert run(tensors.reduce(ones, Ops.ADD, [0]))[0] == 5000


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (tensors.gather(X, POSITIONS + N), "position 7 is out of range"),
        (tensors.scatter(X, POSITIONS - N, VALUES), "position -3 is out of range"),
        (tensors.assign(X, POSITIONS, VALUES), "only 2 are distinct"),
        (tensors.shrink(VALUES, [N], [1]), "1 elements from 3, in steps of 1, do not fit"),
        (tensors.pad(VALUES, [N], [5]), "3 elements from 3, in steps of 1, do not fit"),
        (tensors.reshape(X, (N, 3)), r"RESHAPE of \(6,\) to \(3, 3\)"),
        (UOp.variable("n", 0, 2), r"is 3, outside its bounds \[0, 2\]"),
    ],
)
def test_what_has_no_meaning_is_refused(graph, message):
    with pytest.raises(UndefinedBehaviorError, match=message):
        run(graph, n=3)


@pytest.mark.parametrize(
    ("graph", "error", "message"),
    [
        (N, ValueError, "the variable 'n' has no value"),
        (tensors.buffer(5, "interp", int32, 1), ValueError, "BUFFER 5 has no data"),
        (tensors.buffer(0, "interp", float32, 6), DTypeError, "its data is int32"),
        (tensors.buffer(0, "interp", int32, 7), ShapeError, "its data has 6"),
        (loops.param(0, int32, 6), CompileError, "use run_kernel"),
    ],
)
def test_bad_arguments_are_named(graph, error, message):
    with pytest.raises(error, match=message):
        evaluate(graph, {0: DATA})
