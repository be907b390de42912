"""Copying the body of a loop.

A copy has scopes and allocations of its own, so it can stand beside the original.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from uop.ir import Group, Ops, UOp
from uop.ir.loops import TRUE, Loop, carry, results
from uop_codegen.loops.ranges import in_order
from uop_codegen.region import Region
from uop_codegen.scopes import admit, fresh, sorted_scopes

Edit = Callable[[UOp, Sequence[UOp]], UOp | None]
"""Gives the copy of a node from the node and its copied sources, or `None` for the usual one."""


class Tile(NamedTuple):
    """The iterations `start … start + size - 1` of a range."""

    start: UOp
    size: UOp


class Copy:
    """Makes copies of one loop's body.

    No access of a copy leaves `guards`. Each range that is in `tiles` runs only its tile. Nodes
    that are `shared` are used as they are, by a copy within the same iteration.
    """

    def __init__(
        self,
        region: Region,
        guards: Sequence[UOp] = (),
        edit: Edit | None = None,
        tiles: Mapping[UOp, Tile] | None = None,
        shared: Container[UOp] = (),
    ) -> None:
        self.nodes = [node for node in region.nodes if node not in shared]
        self.region, self.guards, self.edit, self.tiles = region, guards, edit, tiles or {}

    def loop(
        self,
        initial: Sequence[UOp],
        scope: UOp | None = None,
        index: Callable[[UOp], UOp] | None = None,
    ) -> tuple[UOp, ...]:
        """The results of a loop over `scope`, which runs the old iterations `index(scope)`."""
        old = self.region.loop
        tile = self.tiles.get(old.scope)
        if scope is None:
            scope = self._range(old.scope, [self.region.size])
        position = tile.start + scope if tile else index(scope) if index else scope
        carries = tuple(carry(scope, admit(x, self.guards), slot) for slot, x in enumerate(initial))
        running = TRUE if old.running is TRUE else carries[old.running.arg]
        updates = self.iteration(position, [scope], carries)
        return results(Loop(scope, running, carries, tuple(updates)).node())

    def iteration(self, index: UOp, scopes: Sequence[UOp], carried: Sequence[UOp]) -> list[UOp]:
        """The updates of one iteration, which sits in `scopes`."""
        region = self.region
        given = [admit(x, self.guards) for x in carried]
        done = dict(zip(region.loop.carries, given, strict=True))
        done[region.range] = index
        places = {region.range: list(scopes)}
        around = [index, *scopes, *carried]

        def new(node: UOp) -> UOp:
            return done[node] if node in done else admit(node, self.guards)

        for node in self.nodes:
            op, src = node.op, [new(source) for source in node.src]
            if op is Ops.AFTER or op is Ops.ALLOC:
                listed = zip(node.src[1:], src[1:], strict=True)
                src[1:] = dict.fromkeys(x for old, y in listed for x in places.get(old, [y]))
            elif op is Ops.CARRY or op is Ops.FOR:
                src[0] = places[node.src[0]][0]
            if op in Group.SCOPE:
                scope = self._range(node, src) if op is Ops.RANGE else fresh(node, src)
                places[node] = [scope]
                done[node] = self.tiles[node].start + scope if node in self.tiles else scope
            elif op is Ops.ALLOC:
                done[node] = fresh(node, [src[0], *sorted_scopes([*src[1:], *around])])
            elif self.edit and (edited := self.edit(node, src)) is not None:
                done[node] = edited
            else:
                done[node] = src[0] if op is Ops.AFTER and len(src) == 1 else node.replace(src=src)
        return [new(update) for update in region.loop.updates]

    def _range(self, old: UOp, src: Sequence[UOp]) -> UOp:
        new = fresh(old, [self.tiles[old].size] if old in self.tiles else src)
        edited = self.edit(new, new.src) if self.edit else None
        return new if edited is None else edited


def keep_in_order(node: UOp, src: Sequence[UOp]) -> UOp | None:
    """The edit that makes every loop of a copy serial and scalar."""
    return in_order(node) if node.op is Ops.RANGE else None
