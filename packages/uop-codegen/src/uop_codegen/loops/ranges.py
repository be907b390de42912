"""What a range permits, and arithmetic on sizes that is done before a loop starts."""

from __future__ import annotations

from uop.ir import AxisKind, Group, Ops, UOp, evaluate
from uop.ir.loops import new_range
from uop.runtime.description import Description

SHORT = 4
"""A loop of at most this many iterations, known when compiling, is short."""
SERIAL = frozenset({AxisKind.ORDERED, AxisKind.FREE})
"""The kinds of a loop that has no threads or lanes yet."""


def is_short(scope: UOp) -> bool:
    return scope.op is Ops.RANGE and scope.src[0].op is Ops.CONST and scope.src[0].arg <= SHORT


def is_free(scope: UOp) -> bool:
    return scope.op is Ops.RANGE and scope.arg.kind is AxisKind.FREE


def is_in_lockstep(scope: UOp) -> bool:
    return scope.op is Ops.RANGE and scope.arg.kind in (AxisKind.VECTOR, AxisKind.UNROLL)


def lanes_of(scope: UOp) -> int:
    """How many iterations `choose_lanes` wants at once, or 0. Such iterations are independent."""
    return int(scope.tag or 0) if scope.op is Ops.RANGE else 0


def in_order(scope: UOp) -> UOp:
    """A range with no permission to reorder, and no lanes."""
    return scope.replace(arg=scope.arg._replace(kind=AxisKind.ORDERED), tag=None)


def task_range(size: UOp, device: Description) -> UOp:
    """On a grid, a task is a work-group of one thread."""
    return new_range(size, AxisKind.PARALLEL if device.grid is None else AxisKind.GROUP)


def serial_range(size: UOp | int) -> UOp:
    return new_range(size, AxisKind.ORDERED)


def quotient(a: UOp, b: UOp | int) -> UOp:
    """Of a number that is not negative, by a positive one."""
    return a if b == 1 else a.apply(Ops.TRUNCDIV, a, b)


def ceiling(a: UOp, b: UOp | int) -> UOp:
    return a if b == 1 else quotient(a + (b - 1), b)


def _is_loose(node: UOp) -> bool:
    """A float must stay one node, or its copies might be rounded in different ways."""
    is_exact = not any(x.dtype.is_float for x in (node, *node.src))
    return node.op in Group.ELEMENTWISE and node.tag is None and is_exact


def settle(expression: UOp) -> UOp:
    """A value that is computed before a loop, with its constants folded and the rest left as it is.

    Its nodes are tagged, so the algebra neither multiplies them out into the positions inside the
    loop, nor spends time on proofs about them.
    """
    done: dict[UOp, UOp] = {}
    for node in expression.toposort(_is_loose):
        new = node.replace(src=[done.get(source, source) for source in node.src])
        if all(source.op is Ops.CONST for source in new.src):
            done[node] = UOp.const(evaluate(new, {}), new.dtype)
        elif new.bounds.low == new.bounds.high:
            done[node] = UOp.const(new.bounds.low, new.dtype)
        else:
            done[node] = new.replace(tag="settled")
    return done.get(expression, expression)
