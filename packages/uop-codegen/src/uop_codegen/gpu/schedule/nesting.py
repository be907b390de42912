"""Keeps `THREAD` loops where a device can run them. Any other is run in order, which is right."""

from __future__ import annotations

from uop.ir import AxisKind, Ops, UOp, transform
from uop_codegen.scopes import ScopeTree

_THREADED = frozenset({AxisKind.THREAD, AxisKind.SUBGROUP})


def order_misplaced_loops(kernel: UOp) -> UOp:
    """A node sits in the innermost loop that it depends on, and algebra may have moved it there.

    So a loop that was meant for a group's threads may have left the group, or share its ranges
    with one that is inside a thread.
    """
    misplaced: set[UOp] = set()
    for path in ScopeTree(kernel.toposort()).paths.values():
        *around, own = [x.arg.kind if x.op is Ops.RANGE else None for x in path]
        if own in _THREADED and (AxisKind.GROUP not in around or _THREADED.intersection(around)):
            misplaced.add(path[-1])

    def order(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node not in misplaced:
            return None
        return node.replace(src=src, arg=node.arg._replace(kind=AxisKind.FREE))

    return transform(kernel, order) if misplaced else kernel
