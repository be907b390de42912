"""What is known of accesses and allocations when compiling: their width, size and alignment."""

from __future__ import annotations

from collections.abc import Sequence

from uop import dtypes
from uop.ir import Ops, UOp
from uop.ir.algebra import linear_form

ACCESSES = frozenset({Ops.LOAD, Ops.STORE, Ops.ATOMIC})
_MOST_USEFUL_MULTIPLE = 64
"""No vector has more elements."""
_KEEPS_MULTIPLES = frozenset({Ops.ADD, Ops.SUB, Ops.NEG, Ops.MAX, Ops.MIN, Ops.WHERE})


def elements_of(access: UOp) -> int:
    return (access if access.op is Ops.LOAD else access.src[2]).dtype.lanes


def most_bytes(allocation: UOp) -> int:
    return max(int(allocation.src[0].bounds.high), 0) * allocation.dtype.itemsize


def multiples_of(nodes: Sequence[UOp]) -> dict[UOp, int]:
    """For each scalar index among nodes in topological order, a power of two that divides it."""
    found: dict[UOp, int] = {}
    for node in nodes:
        if node.dtype is not dtypes.index:
            continue
        sources, multiple = [found[x] for x in node.src if x in found], 1
        if node.op is Ops.CONST:
            multiple = node.arg & -node.arg or _MOST_USEFUL_MULTIPLE
        elif node.op is Ops.MUL:
            multiple = sources[0] * sources[1]
        elif node.op is Ops.AND:
            multiple = max(sources)
        elif node.op is Ops.AFTER:
            multiple = sources[0]
        elif node.op in _KEEPS_MULTIPLES:
            multiple = min(sources)
        found[node] = min(multiple, _MOST_USEFUL_MULTIPLE)
    return found


def is_multiple(index: UOp, power_of_two: int) -> bool:
    """Terms that cancel do not count."""
    root = linear_form(index).node()
    nodes = root.toposort(lambda node: node.dtype is dtypes.index)
    return multiples_of(nodes)[root] % power_of_two == 0
