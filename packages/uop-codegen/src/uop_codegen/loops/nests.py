"""Finds the free loops of a nest that may be shared out as if they were one."""

from __future__ import annotations

from uop.ir import Group, Ops, UOp
from uop.ir.loops import Loop, plain
from uop_codegen.loops.dependence import shared_accesses
from uop_codegen.loops.ranges import is_free, is_short
from uop_codegen.loops.reductions import Reducers, find_reducers
from uop_codegen.region import Region


def rectangular_nest(region: Region) -> list[UOp]:
    """The ranges of the leading free loops that do nothing but run the next."""
    nest = [region.range]
    while (inner := _only_inner_loop(region, region.closer[nest[-1]])) is not None:
        scope = inner.src[0]
        if not is_free(scope) or is_short(scope) or scope.src[0] in region.home:
            break
        nest.append(scope)
    return nest


def _only_inner_loop(region: Region, node: UOp) -> UOp | None:
    """The loop that does all of another's work, so that running it in parts repeats nothing."""
    outer = Loop.of(node)
    makers = set()
    for carried, update in zip(outer.carries, outer.updates, strict=True):
        if update is carried:
            continue
        combines = update.op in Group.REDUCTION and carried in update.src
        result = update.src[update.src[0] is carried] if combines else update
        if result.op is not Ops.RESULT or result.src[0].op is not Ops.FOR:
            return None
        start = Loop.of(result.src[0]).carries[result.arg].src[1]
        if combines:
            reducer = (find_reducers(Region(result.src[0])) or Reducers()).get(result.arg)
            if reducer is None or reducer.op is not update.op or not reducer.may_start_from(start):
                return None
        elif plain(start) is not carried:
            return None
        makers.add(result.src[0])
    maker = makers.pop() if len(makers) == 1 else None
    if maker is None or region.home.get(maker) is not outer.scope:
        return None
    # Nothing else may see a result of the inner loop, which is now only a part.
    seen = {x for x in region.nodes if x.op is Ops.RESULT and x.src[0] is maker}
    if any(x not in outer.updates and not seen.isdisjoint(x.src) for x in region.nodes):
        return None
    # Each part repeats the loads around it, which must not see what another part has written.
    written = shared_accesses(region)
    accesses = [x for group in written.values() for x in group]
    return maker if all(maker.src[0] in region.scopes_around(x) for x in accesses) else None
