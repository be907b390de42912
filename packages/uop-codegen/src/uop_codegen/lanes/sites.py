"""Putting straight-line code in the place of a loop.

Once the range is gone, nothing holds the body's memory accesses and allocations where the loop was.
A `Site` names the scopes that do so instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from uop.ir.algebra import simplify
from uop.ir.args import AxisKind
from uop.ir.loops import branch
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.ir.rewrite import transform
from uop_codegen.lanes.body import Body, LockstepError
from uop_codegen.region import Region
from uop_codegen.scopes import admit, sorted_scopes


class Site(NamedTuple):
    """Where one copy of a body goes."""

    scopes: tuple[UOp, ...]
    """Those around the copy. Its allocations are private to them."""
    guards: tuple[UOp, ...]
    """Those of them that may not run, and that no memory access may leave."""

    @staticmethod
    def of(body: Region) -> Site:
        scopes = tuple(sorted_scopes([body.node]))
        return Site(scopes, tuple(filter(_may_not_run, scopes)))

    def inside(self, scope: UOp) -> Site:
        return Site((*self.scopes, scope), (*self.guards, scope))

    def admit(self, node: UOp) -> UOp:
        """A node from outside the loop, as the copy sees it."""
        return admit(node, self.guards)


Emitter = Callable[[Site], Sequence[UOp]]
"""Builds a copy of a body, and gives what the loop yields."""


def replace_loops(graph: UOp, kind: AxisKind, expand: Callable[[Body], Sequence[UOp]]) -> UOp:
    """Replace the results of each `FOR` of one kind, innermost first, unless it is refused."""
    replaced: dict[UOp, Sequence[UOp]] = {}

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is Ops.FOR and src[0].arg.kind is kind:
            try:
                replaced[node] = expand(Body(node.replace(src=src)))
            except LockstepError:
                return None
        elif node.op is Ops.RESULT and node.src[0] in replaced:
            return replaced[node.src[0]][int(node.arg)]
        return None

    result = transform(graph, rebuild)
    return simplify(result) if replaced else graph


def choose(site: Site, condition: UOp, yes: Emitter, no: Emitter) -> Sequence[UOp]:
    return branch(
        condition, lambda side: yes(site.inside(side)), lambda side: no(site.inside(side))
    )


def unless_empty(body: Body, site: Site, emit: Emitter) -> Sequence[UOp]:
    """Run a copy only if the loop has an iteration, so that the copy may rely on its first."""
    if body.size.bounds.low > 0:
        return emit(site)
    return choose(site, body.size > 0, emit, lambda _: body.initial)


def _may_not_run(scope: UOp) -> bool:
    return scope.op is Ops.SCOPE or scope.src[0].bounds.low < 1
