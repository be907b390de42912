"""Each rule of the kernel level and of the loop level rejects a graph that breaks it."""

import re

import pytest

from support.cpu_kernels import each, kernel
from support.loop_programs import ORDERED, assertion, barrier
from uop import dtypes
from uop.dtypes import float32, int32, void
from uop.errors import VerifyError
from uop.ir import AxisKind, MatrixShape, Ops, Reduction, Stage, UOp, loops, verify
from uop.ir.loops import (
    TRUE,
    Branch,
    Loop,
    after,
    atomic,
    branch,
    carry,
    index,
    load,
    loop,
    new_range,
    new_scope,
    stage,
    store,
)
from uop.ir.spec import stage_of

const = UOp.const
X, Y, STATUS = loops.param(0, float32, 8), loops.param(1, float32, 8), loops.param(2, int32, 1)
N, ONE, TWO = UOp.variable("n", 0, 8), const(1, float32), const(2, float32)
FOUR = const(1, float32.vec(4))
R, S, STEPS = new_range(8), new_range(8), new_range(8, ORDERED)
YES, NO = new_scope(), new_scope()
TOTAL = carry(STEPS, ONE, 0)


def program(*results):
    return kernel(3, *results, scalars=("n",))


def reduce(value, *ranges, op=Ops.ADD, axes=()):
    return UOp(Ops.REDUCE, value.dtype, (value, *ranges), Reduction(op, axes))


def scan(value, along):
    return UOp(Ops.SCAN, value.dtype, (value, along), Reduction(Ops.ADD))


def written(value):
    return program(store(Y, 0, value))


def sides(yes, no, condition=N > 2, scopes=(YES, NO)):
    return Branch(condition, *scopes, tuple(yes), tuple(no)).node()


def carried(update, kind=AxisKind.FREE):
    """A loop over `X` whose `update(carry, element)` gives the next value."""
    return written(*each(8, [ONE], lambda i, total: [update(total, load(X, i))], kind))


def nested(outer, inner):
    return carried(lambda t, x: outer(each(3, [t], lambda _, u: [inner(u, x)])[0], x))


def mma(a, b, c):
    return UOp(Ops.MMA, c.dtype, (a, b, c), MatrixShape(2, 2, 2))


def triangle():
    inner = new_range(R)
    return reduce(index(X, inner), inner, R)


def stale_in_loop():
    return program(*loop(STEPS, [X], lambda x: [store(x, STEPS, load(X, STEPS))]))


def stale_after_store(read):
    later = store(X, 0, ONE)
    return program(later, store(Y, 0, read(load(later, 1).cast(dtypes.index))))


KERNEL_LEVEL = {
    "its dtype must be float32, but is int32": index(X, 0).replace(dtype=int32),
    "source 0 must be a version of a memory": index(ONE, 0),
    "source 1 must be a scalar index": index(X, const(0, int32)),
    "its value must be float32, but is index": stage(Y, R, R, [R]),
    "source 3 must be a RANGE": stage(Y, 0, ONE, [N]),
    "it combines with one of": stage(Y, R, ONE, [R], Ops.SUB),
    "it has no axes, but it has (0,)": reduce(index(X, R), R, axes=(0,)),
    "it closes a range twice": reduce(index(X, R), R, R),
    "depends on a later one": triangle(),
    "depends on a range that it closes": stage(stage(Y, R, ONE, []), R, ONE, [R]),
    "its range must be ORDERED, but is FREE": stage(Y, R, scan(index(X, R), R), [R]),
    "must be a STAGE's last range": stage(Y, R, scan(index(X, STEPS), STEPS), [STEPS, R]),
    "a SCAN runs along": reduce(scan(index(X, STEPS), STEPS), STEPS),
    "another node that also closes": stage(Y, R, reduce(index(X, R), R), [R]),
    "a version has one writer": program(stage(Y, R, ONE, [R]), stage(Y, S, TWO, [S])),
    "still open at the root": program(stage(Y, R, index(X, S), [R])),
    "its size must depend on variables alone": reduce(index(loops.alloc(float32, R), 0), R),
    "distinct names, but are ('n', 'n')": kernel(0, scalars=("n", "n")),
    "below the signature's 1 buffers": kernel(1, stage(Y, R, ONE, [R])),
    "a slot has one PARAM": program(stage(Y, R, index(loops.param(1, float32, 9), R), [R])),
    "among the signature's scalars, ()": kernel(2, stage(Y, N, ONE, [])),
    "a scalar has one dtype": program(stage(Y, N, UOp.variable("n", dtype=float32), [])),
    "its results must be versions of PARAMs": program(index(X, 0)),
    "it writes PARAM 0, which is not among": program(
        stage(Y, 0, index(stage(X, 0, ONE, []), 1), [])
    ),
    "LOAD is not an op of this level": load(X, 0),
    "it must be of a scalar dtype": FOUR,
}

LOOP_LEVEL = {
    "INDEX is not an op of this level": written(index(X, 0)),
    "a memory of a dtype that can be stored": loops.alloc(dtypes.index, 4),
    "source 1 must be a RANGE or a SCOPE": loops.alloc(float32, 4, N),
    "source 1 must be a scope, or a version": after(X, N > 2),
    "its dtype must be float32.memory": after(X, YES).replace(dtype=float32),
    "its value must be float32, but is int32": store(Y, 0, const(1, int32)),
    "its value must be float32.vec(4)": load(X, 0).replace(dtype=int32.vec(4)),
    "source 1 must be an index, or a vector": load(X, const(0, dtypes.int64.vec(4))),
    "its position must be a scalar or match": store(Y, const(0, int32.vec(2)), FOUR),
    "its gate must be a scalar or match": load(X, 0, FOUR < 2.0, lanes=8),
    "source 2 must be a bool": load(X, 0, ONE),
    "its value must be float32, but is index": atomic(X, 0, N)[0],
    "XOR takes integers or bool, not float32": atomic(X, 0, ONE, Ops.XOR)[0],
    "below the 2 results of its ATOMIC": atomic(X, 0, ONE)[1].replace(arg=2),
    "it must be a version of an int32 memory": assertion(X, TRUE),
    "its number must be a positive int32, but is 0": assertion(STATUS, TRUE, 0),
    "source 0 must be a version": UOp(Ops.BARRIER, X.dtype, (ONE,)),
    "source 0 must be float32, but is index": UOp(Ops.BROADCAST, FOUR.dtype, (N,)),
    "a source for each of 4 lanes, but has 2": UOp(Ops.VECTOR, FOUR.dtype, (ONE, TWO)),
    "its lane must be one of 4, but is 4": UOp(Ops.LANE, float32, (FOUR,), 4),
    "source 0 must be a vector": UOp(Ops.REDUCE_LANES, float32, (ONE,), Ops.ADD),
    "its condition must be bool.vec(4)": TRUE.where(FOUR, FOUR),
    "b must be float32.vec(4), but is float32.vec(8)": mma(FOUR, const(1, float32.vec(8)), FOUR),
    "floats or integers throughout": mma(FOUR, FOUR, const(1, int32.vec(4))),
    "must not depend on its own loop": carry(STEPS, STEPS, 0),
    "it needs an update for each carry": UOp(Ops.FOR, void, (STEPS, TRUE, TOTAL)),
    "carry 0 must be a CARRY of this loop": Loop(R, TRUE, (TOTAL,), (TWO,)).node(),
    "update 0 must be float32, but is index": Loop(STEPS, TRUE, (TOTAL,), (N,)).node(),
    "`running` must be true or one of its carries": Loop(STEPS, N > 2, (), ()).node(),
    "source 0 must be a SCOPE": UOp(Ops.WHILE, void, (STEPS, TRUE)),
    "must be among the carries of the FOR": loop(STEPS, [ONE], lambda _: [carry(STEPS, TWO, 1)])[0],
    "below the 1 results of its IF": UOp(Ops.RESULT, float32, (sides([ONE], [TWO]),), 1),
    "its sides must yield equally many values": sides([ONE], []),
    "each side needs a scope of its own": sides([ONE], [TWO], scopes=(YES, YES)),
    "must not depend on either side": sides([ONE], [TWO], after(TRUE, YES)),
    "value 0 of the second side must be float32": sides([ONE], [N]),
    "must not depend on the other side's scope": sides([after(ONE, NO)], [TWO]),
    "still open at the root": written(load(after(X, YES), 0)),
    "is also closed by another FOR": program(*[loop(R, [x], lambda x: [x])[0] for x in (X, Y)]),
    "slot 0 must hold versions of one memory": sides([X], [Y]),
    "must hold versions of one memory": loop(R, [X], lambda _: [Y])[0],
    "in a loop that does not carry it": written(
        *loop(STEPS, [ONE], lambda _: [load(store(loops.alloc(float32, 8), STEPS, ONE), 0)])
    ),
    "is also replaced by STORE": program(store(Y, 0, ONE), store(Y, 1, ONE)),
    "is also replaced by BARRIER": program(barrier(Y), Y),
    "is also replaced by ASSERT": program(assertion(STATUS, N > 1), assertion(STATUS, N > 2)),
    "a version has one writer on any path": program(
        *branch(N > 2, lambda _: [store(Y, 0, ONE)], lambda _: [Y])
    ),
    "it must run before STORE": stale_after_store(lambda at: load(X, at)),
    "CUSTOM float32 'peek', breaks": stale_after_store(
        lambda at: UOp(Ops.CUSTOM, float32, (X, at), "peek")
    ),
    "its text names operand 2, but it has 2": program(
        UOp(Ops.CUSTOM_WRITE, Y.dtype, (Y, ONE), "{0}[0] = {2}")
    ),
    "is also replaced by CUSTOM_WRITE": program(
        UOp(Ops.CUSTOM_WRITE, Y.dtype, (Y,), "clear({0})"), store(Y, 0, ONE)
    ),
    "replaces the version that it reads, but can only run after": stale_in_loop(),
    "a FREE loop cannot end early": loop(R, [TRUE], lambda _: [R < 3], running=0)[0],
    **{
        f"a {kind.name} loop carries only versions, but": carried(UOp.__add__, kind)
        for kind in (AxisKind.PARALLEL, AxisKind.GROUP, AxisKind.SUBGROUP)
    },
}

NO_REDUCTIONS = {
    "the last value": carried(lambda total, x: x),
    "a recurrence": carried(lambda total, x: total * 2.0 + x),
    "a selection": carried(lambda total, x: (x > 0.0).where(x, total)),
    "an alternating sum": carried(lambda total, x: x - total),
    "a carried factor": carried(lambda total, x: x.apply(Ops.MULADD, total, x, x)),
    "a carry that is read again": carried(lambda total, x: total + x * total),
    "two ops across two loops": nested(UOp.maximum, UOp.__add__),
    "a prefix sum": program(
        each(8, [ONE, Y], lambda i, t, y: [t + load(X, i), store(y, i, t + load(X, i))])[1]
    ),
}
REDUCTIONS = {
    "a sum": carried(UOp.__add__),
    "a sum over a work-group": carried(UOp.__add__, AxisKind.THREAD),
    "a difference": carried(UOp.__sub__, AxisKind.UNROLL),
    "a dot product": carried(lambda total, x: x.apply(Ops.MULADD, x, x, total), AxisKind.VECTOR),
    "two steps": carried(lambda total, x: total.maximum(x).maximum(-x)),
    "a nest": nested(UOp.__add__, UOp.__add__),
    "any recurrence, in order": carried(lambda total, x: total * 2.0 + x, ORDERED),
}


@pytest.mark.parametrize("message", KERNEL_LEVEL)
def test_a_broken_rule_of_the_kernel_level_is_named(message):
    with pytest.raises(VerifyError, match=re.escape(message)):
        verify(KERNEL_LEVEL[message], Stage.KERNEL)


@pytest.mark.parametrize("message", LOOP_LEVEL)
def test_a_broken_rule_of_the_loop_level_is_named(message):
    with pytest.raises(VerifyError, match=re.escape(message)):
        verify(LOOP_LEVEL[message], Stage.LOOPS)


@pytest.mark.parametrize("name", NO_REDUCTIONS)
def test_a_free_loop_carries_no_other_value_than_a_reduction(name):
    with pytest.raises(VerifyError, match="a FREE loop carries only versions and reductions"):
        verify(NO_REDUCTIONS[name])


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_is_accepted(name):
    verify(REDUCTIONS[name])
    assert stage_of(REDUCTIONS[name]) is Stage.LOOPS


def test_a_kernel_with_a_staged_row_and_a_scan_is_accepted():
    row = stage(loops.alloc(float32, 8), S, index(X, S) * index(X, R), [S])
    inner = new_range(R + 1)
    value = scan(reduce(index(row, inner), inner) + index(X, STEPS), STEPS)
    graph = program(stage(Y, STEPS, value, [R, STEPS], Ops.ADD))
    verify(graph)
    assert stage_of(graph) is Stage.KERNEL
