"""Lets a load leave the branches and loops around it, where it can never be out of range."""

from __future__ import annotations

from uop.ir import Ops, UOp, transform
from uop.ir.loops import TRUE, memory_of
from uop.plugins import PassContext
from uop_codegen.optimize.scalars import simplify_arithmetic
from uop_codegen.scopes import ScopeTree


def lift_loads(graph: UOp, _: PassContext) -> UOp:
    """Only a load that then leaves a loop moves, and only from a buffer that is never written."""
    tree = ScopeTree(graph.toposort())
    written = {memory_of(version) for version in graph.src if version.dtype.is_memory}

    def depth(node: UOp) -> int:
        return sum(tree.closers[scope].op is not Ops.IF for scope in tree.around(node))

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is not Ops.LOAD or node.dtype.lanes > 1 or depth(node) <= depth(node.src[1]):
            return None
        memory, position = memory_of(node.src[0]), src[1]
        if memory.op is not Ops.PARAM or memory in written:
            return None
        is_safe = simplify_arithmetic((position >= 0) & (position < memory.src[0])) is TRUE
        return node.replace(src=(memory, *src[1:])) if is_safe else None

    return transform(graph, rebuild)
