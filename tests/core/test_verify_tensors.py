"""Each rule of the tensor level, and of what all levels share, rejects a graph that breaks it."""

import re

import pytest

from support.cpu_kernels import kernel
from uop import dtypes
from uop.dtypes import bool_, float32, int32, void
from uop.errors import VerifyError
from uop.ir import (
    Callee,
    Fault,
    Math,
    Ops,
    Origin,
    Placement,
    Reduction,
    Stage,
    Transfer,
    UOp,
    Variable,
    loops,
    tensors,
    verify,
)
from uop.ir.spec import stage_of

const = UOp.const
FLAT, INTS = tensors.buffer(0, "cpu", float32, 6), tensors.buffer(1, "cpu", int32, 6)
GRID, SHORT = tensors.reshape(FLAT, (2, 3)), tensors.buffer(2, "cpu", float32, 4)
FLAGS, N, POSITIONS = FLAT < 0.0, UOp.variable("n", 1, 6), tensors.iota(3)
FILL = kernel(
    1,
    loops.store(loops.param(0, float32, 6), 0, UOp.variable("v", dtype=float32)),
    scalars=("v",),
)
ONE = const(1, float32)
(FILLED,) = tensors.call(FILL, [FLAT], [ONE], writes=[0])


def sharded(devices, axis):
    return UOp(Ops.SHARD, float32, (GRID,), Placement(devices, axis))


def all_reduce(*parts, op=Ops.ADD):
    return UOp(Ops.ALL_REDUCE, float32, parts, op)


def call(*sources, callee=FILL, writes=(0,)):
    return UOp(Ops.CALL, void, sources, Callee(callee, writes))


BROKEN = {
    "it takes 2 sources, but has 1": UOp(Ops.ADD, float32, (FLAT,)),
    "it takes at least 1 sources, but has 0": UOp(Ops.RESHAPE, float32),
    "its argument must be None or Math, but is 3": UOp(Ops.NEG, float32, (FLAT,), 3),
    "its value must be one that int8 holds, such as 44": UOp(Ops.CONST, dtypes.int8, (), 300),
    "its value must be one that float32 holds, such as 1.0": UOp(Ops.CONST, float32, (), 1),
    "its bounds must be in order and within index, but are [5, 2]": UOp.variable("n", 5, 2),
    "within uint8, but are [0, 256]": UOp(Ops.VARIABLE, dtypes.uint8, (), Variable("n", 0, 256)),
    "its operands must have one dtype, but have float32 and int32": FLAT + INTS,
    "its condition must be bool, but is int32": INTS.where(FLAT, FLAT),
    "ADD takes numbers, not bool": FLAGS + FLAGS,
    "DIV takes floats, not int32": INTS / INTS,
    "FLOORDIV takes integers, not float32": FLAT // FLAT,
    "XOR takes integers or bool, not float32": FLAT ^ FLAT,
    "THREEFRY takes uint64, not int32": INTS.apply(Ops.THREEFRY, INTS, INTS),
    "only a float op has a math mode": (INTS + 1).replace(arg=Math.FAST),
    "its dtype must be bool, but is float32": FLAGS.replace(dtype=float32),
    "equal widths, but goes from float32 to int64": FLAT.bitcast(dtypes.int64),
    "equal widths, but goes from int8 to bool": INTS.cast(dtypes.int8).bitcast(bool_),
    "one shape, or be 0-d, but have (6,) and (2, 3)": FLAT + GRID,
    "but have (n,) and (3,)": tensors.iota(N) + POSITIONS,
    "but have (MUL of n,) and (3,)": tensors.iota(N * 2) + POSITIONS,
    "it must be of a dtype that can be stored": tensors.buffer(0, "cpu", dtypes.index, 3),
    "source 0 must be a scalar index that is not negative": tensors.iota(-1),
    "its value, 7, must be within the bounds": tensors.bind(N, 7),
    "its value must be index, but is int32": UOp(Ops.BIND, N.dtype, (N, const(2, int32))),
    "it must keep the 6 elements, but has 8": tensors.reshape(FLAT, (2, 4)),
    "its dtype must be float32, but is int32": GRID.replace(dtype=int32),
    "it must name each of 2 axes once, but has (1, 1)": tensors.permute(GRID, (1, 1)),
    "distinct axes of the shape (2, 3), but has (2,)": tensors.flip(GRID, [2]),
    "it repeats the axes (0,) of (1, 3), not of (2, 3)": tensors.expand(GRID, (4, 3)),
    "it needs 2 offsets and 2 sizes, but has 2 in all": tensors.pad(GRID, [0], [9]),
    "on axis 0, 6 elements from 3, in steps of 1, must fit in 8": tensors.pad(FLAT, [3], [8]),
    "on axis 0, 3 elements from 2, in steps of 2, must fit": tensors.shrink(FLAT, [2], [3], [2]),
    "it needs 1 positive steps, but has (0,)": tensors.shrink(FLAT, [0], [3], [0]),
    "but has (0, 0)": tensors.reduce(GRID, Ops.ADD, (0, 0)),
    "it combines with one of ADD, MUL": tensors.reduce(GRID, Ops.SUB, (0,)),
    "AND takes integers or bool, not float32": tensors.reduce(GRID, Ops.AND, (0,)),
    "it runs along one axis": UOp(Ops.SCAN, float32, (GRID,), Reduction(Ops.ADD, (0, 1))),
    "source 0 must be a 1-D tensor": UOp(Ops.GATHER, float32, (GRID, POSITIONS)),
    "source 1 must be a tensor of dtype index": tensors.gather(FLAT, INTS),
    "its value must be float32, but is int32": tensors.assign(FLAT, POSITIONS, const(1, int32)),
    "the positions' shape, (3,), but has (4,)": tensors.assign(FLAT, POSITIONS, SHORT),
    "not Ops.DIV": tensors.scatter(FLAT, POSITIONS, ONE, Ops.DIV),
    "source 1 must be a 0-d bool or int32": tensors.check(FLAT, FLAGS, Fault("IndexError", "")),
    "a built-in exception, not 'print'": tensors.check(FLAT, N > 2, Fault("print", "")),
    "it needs at least one device": sharded((), None),
    "but has (5,)": sharded(("cpu",), 5),
    "its parts must have one dtype and shape": all_reduce(FLAT, SHORT),
    "OR takes integers or bool": all_reduce(FLAT, FLAT, op=Ops.OR),
    "its argument must be Transfer": UOp(Ops.COPY, float32, (FLAT,)),
    "its kernel must be a SINK with a Signature": call(callee=UOp.sink()),
    "its kernel takes 1 buffers and 1 scalars, not 1": call(FLAT),
    "source 0 must be 1-d": call(GRID, ONE),
    "source 1 must be 0-d": call(FLAT, FLAT),
    "its kernel writes the slots [0] of 1, but it lists ()": call(FLAT, ONE, writes=()),
    "source 0 must be float32, but is int32": call(INTS, ONE),
    "source 1 must be float32, but is index": call(FLAT, N),
    "one that the call writes, (0,), but is 1": FILLED.replace(arg=1),
    "its slot must be below the signature's 0 buffers": call(callee=kernel(0, *FILL.src)),
    "sizes must be expressions of variables": tensors.iota(tensors.reduce(POSITIONS, Ops.ADD, [0])),
    "source 0 must be a tensor": UOp.sink(call(FLAT, ONE)),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_rule_is_named(message):
    with pytest.raises(VerifyError, match=re.escape(message)):
        verify(BROKEN[message])


def test_a_graph_with_every_op_is_accepted():
    size = tensors.bind(N, 3)
    moved = tensors.flip(tensors.permute(tensors.pad(GRID, [1, 0], [3, 3]), (1, 0)), [0])
    graph = UOp.sink(
        tensors.scan(tensors.expand(moved, (size, 3, 3)), Ops.MAX, 1),
        tensors.reduce(tensors.shrink(FILLED, [size], [size - 1]), Ops.ADD, [0]),
        tensors.scatter(FLAT, POSITIONS, tensors.gather(SHORT, POSITIONS), Ops.ADD),
        tensors.check(tensors.assign(FLAT, POSITIONS, ONE), size > 2, Fault("IndexError", "")),
        all_reduce(sharded(("cpu", "interp"), 1), GRID),
        UOp(Ops.COPY, float32, (UOp(Ops.DETACH, float32, (FLAT,)),), Transfer("cpu", "interp")),
    )
    verify(graph)
    assert stage_of(graph) is Stage.TENSOR


def test_a_graph_is_refused_at_another_level():
    with pytest.raises(VerifyError, match="loop spec: BUFFER is not an op of this level"):
        verify(FLAT, Stage.LOOPS)


def test_a_message_shows_the_node_its_sources_and_the_users_line():
    wrong = SHORT * GRID
    wrong.origin = Origin("model.py", 12)
    with pytest.raises(VerifyError) as caught:
        verify(wrong + 1.0)
    headline, *details = str(caught.value).splitlines()
    assert "MUL float32 (4,), breaks the tensor spec" in headline
    assert details[0].startswith("  source 0: BUFFER float32 (4,)")
    assert details[1:] == [
        "  source 1: RESHAPE float32 (2, 3)",
        '  built at File "model.py", line 12',
    ]
