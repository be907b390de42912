"""Writes out short loops, whose counting would cost as much as their work."""

from __future__ import annotations

from collections.abc import Sequence

from uop.ir import Group, Ops, UOp, simplify
from uop.ir.loops import TRUE
from uop.plugins import PassContext
from uop_codegen.lanes.sites import Site
from uop_codegen.loops.copies import Copy
from uop_codegen.loops.ranges import SERIAL, is_short
from uop_codegen.loops.sweep import expand_loops
from uop_codegen.region import Region

MOST_NODES = 600


def unroll_short_loops(graph: UOp, _: PassContext) -> UOp:
    """Also simplifies the arithmetic that this and the earlier passes have left."""
    return simplify(expand_loops(graph, _unroll))


def _unroll(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
    scope = node.src[0]
    if not is_short(scope) or scope.arg.kind not in SERIAL or node.src[1] is not TRUE:
        return None
    region = Region(node)
    trips = region.size.value
    # A loop that still has checks is the fallback of a fast one, or gains little.
    is_plain = not any(x.op in Group.LOOP or x.op is Ops.ASSERT for x in region.nodes)
    if not is_plain or trips * len(region.nodes) > MOST_NODES:
        return None
    return write_out(region)


def write_out(region: Region) -> Sequence[UOp]:
    """The results of a loop of constant size, from a copy of its body for each trip."""
    site = Site.of(region)
    values: Sequence[UOp] = region.initial
    for index in range(region.size.value):
        values = Copy(region, site.guards).iteration(UOp.const(index), site.scopes, values)
    return values
