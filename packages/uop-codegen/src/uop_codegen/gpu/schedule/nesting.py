"""Keeps `THREAD` loops where a device can run them. Any other is run in order, which is right."""

from __future__ import annotations

from uop.ir import AxisKind, Ops, UOp, transform

_THREADED = frozenset({AxisKind.THREAD, AxisKind.SUBGROUP})


def order_misplaced_loops(kernel: UOp) -> UOp:
    """A node sits in the innermost loop that it depends on, and algebra may have moved it there.

    So a loop that was meant for a group's threads may have left the group, or share its ranges
    with one that is inside a thread.
    """
    around: dict[UOp, frozenset[AxisKind]] = {}
    misplaced: set[UOp] = set()
    for node in reversed(kernel.toposort()):
        kinds = frozenset().union(*[around[scope] for scope in node.scopes]) if node.closes else ()
        for scope in node.closes:
            kind = scope.arg.kind if scope.op is Ops.RANGE else AxisKind.ORDERED
            if kind in _THREADED and (AxisKind.GROUP not in kinds or _THREADED.intersection(kinds)):
                misplaced.add(scope)
            around[scope] = frozenset({*kinds, kind})

    def order(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node not in misplaced:
            return None
        return node.replace(src=src, arg=node.arg._replace(kind=AxisKind.FREE))

    return transform(kernel, order) if misplaced else kernel
