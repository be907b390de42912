"""Sweeps over a kernel's loops, and puts what a pass builds in their place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from uop.ir import Group, Ops, UOp, transform

Expansion = Callable[[UOp, Sequence[UOp]], Sequence[UOp] | None]
"""Takes a `FOR` and the scopes around it, outermost first. Gives its new results, or `None`."""


def scopes_around(nodes: Sequence[UOp]) -> dict[UOp, tuple[UOp, ...]]:
    """For each control node of a graph, the scopes that hold it, outermost first."""
    paths: dict[UOp, tuple[UOp, ...]] = {}
    around: dict[UOp, tuple[UOp, ...]] = {}
    for node in reversed(nodes):
        if node.op in Group.CONTROL:
            around[node] = max((paths[scope] for scope in node.scopes), key=len, default=())
            paths.update({scope: (*around[node], scope) for scope in node.closes})
    return around


def expand_loops(graph: UOp, expand: Expansion) -> UOp:
    """Offer each `FOR` to `expand`, innermost first. What it builds is not offered again."""
    around = scopes_around(graph.toposort())
    replaced: dict[UOp, Sequence[UOp]] = {}

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is Ops.FOR:
            if (new := expand(node.replace(src=src), around[node])) is not None:
                replaced[node] = new
        elif node.op is Ops.RESULT and node.src[0] in replaced:
            return replaced[node.src[0]][int(node.arg)]
        return None

    return transform(graph, rebuild)
