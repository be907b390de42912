"""Sweeps over a kernel's loops, and puts what a pass builds in their place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from uop.ir import Ops, UOp, transform
from uop_codegen.scopes import ScopeTree

Expansion = Callable[[UOp, Sequence[UOp]], Sequence[UOp] | None]
"""Takes a `FOR` and the scopes around it, outermost first. Gives its new results, or `None`."""


def expand_loops(graph: UOp, expand: Expansion) -> UOp:
    """Offer each `FOR` to `expand`, innermost first. What it builds is not offered again."""
    tree = ScopeTree(graph.toposort())
    replaced: dict[UOp, Sequence[UOp]] = {}

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is Ops.FOR:
            if (new := expand(node.replace(src=src), tree.around(node))) is not None:
                replaced[node] = new
        elif node.op is Ops.RESULT and node.src[0] in replaced:
            return replaced[node.src[0]][int(node.arg)]
        return None

    return transform(graph, rebuild)
