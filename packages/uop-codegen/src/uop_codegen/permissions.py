"""Keeps the kinds of ranges true. A kind is a permission, so giving one up is always right."""

from __future__ import annotations

from uop.ir import AxisKind, UOp, transform
from uop.ir.spec import broken_reductions


def order_broken_reductions(graph: UOp) -> UOp:
    """Make `ORDERED` each loop whose reduction has been rewritten into some other form."""
    ranges = {loop.src[0] for loop, _ in broken_reductions(graph.toposort())}

    def order(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node not in ranges:
            return None
        return node.replace(src=src, arg=node.arg._replace(kind=AxisKind.ORDERED))

    return transform(graph, order) if ranges else graph
