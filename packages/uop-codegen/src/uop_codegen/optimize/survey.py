"""What a sweep needs to know in advance about the kernel that it rebuilds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from uop.ir import Group, Ops, UOp
from uop.ir.blocks import Statement
from uop.ir.loops import Branch, Loop, memories_of, results
from uop_codegen.optimize.dead_stores import find_dead_stores
from uop_codegen.optimize.scalars import Scalars
from uop_codegen.scopes import unscoped


class Survey:
    def __init__(self, nodes: Sequence[UOp], scalars: Scalars) -> None:
        self.nodes = set(nodes)
        yielded = [x for node in nodes if node.op in Group.CONTROL for x in results(node)]
        self.memories = memories_of([*nodes, *yielded])
        """The `PARAM` or `ALLOC` of each version, even one that nothing uses."""
        self.statuses = list(dict.fromkeys(self.memories[x] for x in nodes if x.op is Ops.ASSERT))
        self.dead_stores = find_dead_stores(nodes, self.memories, scalars)
        self.invariant_carries = _invariant_carries(nodes)

    def accesses(self, statement: Statement) -> Accesses:
        """The loads and the live writes of a statement, at any depth."""
        found = Accesses({}, {})
        for node in nodes_in(statement):
            if node.op is Ops.LOAD:
                found.loads.setdefault(self.memories[node.src[0]], []).append(node)
            elif node.op in Group.WRITE and node not in self.dead_stores:
                found.writes.setdefault(self.memories[node.src[0]], []).append(node)
        return found


class Accesses(NamedTuple):
    """Nodes, by the memory that they touch."""

    loads: dict[UOp, list[UOp]]
    writes: dict[UOp, list[UOp]]


def nodes_in(statement: Statement) -> list[UOp]:
    inner = [inner.node for block in statement.blocks for inner in block.walk()]
    return [statement.node, *inner]


def _invariant_carries(nodes: Sequence[UOp]) -> set[UOp]:
    """The carries that hold their initial value throughout, whatever they pass through."""
    invariant: set[UOp] = set()
    equal: dict[UOp, UOp] = {}

    def origin(node: UOp) -> UOp:
        return equal.get(node, node)

    for node in nodes:
        if node.op is Ops.AFTER:
            equal[node] = origin(unscoped(node))
        elif node.op is Ops.IF:
            branch = Branch.of(node)
            for result, yes, no in zip(results(node), branch.yes, branch.no, strict=True):
                if origin(yes) is origin(no):
                    equal[result] = origin(yes)
        elif node.op in Group.LOOP:
            loop = Loop.of(node)
            for result, carry, update in zip(results(node), *loop[2:], strict=True):
                initial = origin(carry.src[1])
                if origin(update) in (carry, initial):
                    invariant.add(carry)
                    equal[result] = initial
    return invariant
