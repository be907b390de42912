"""Copying the body of a loop, and sweeping over a kernel's loops.

A copy has scopes and allocations of its own, so it can stand beside the original.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from uop.ir import AxisKind, Group, Ops, UOp, evaluate, transform
from uop.ir.loops import TRUE, Loop, carry, id_of, new_range, results
from uop_codegen.lanes.region import Region
from uop_codegen.lanes.sites import fresh, hold

SHORT = 4
"""A loop of at most this many iterations, known when compiling, is short."""

Edit = Callable[[UOp, Sequence[UOp]], UOp | None]
"""Gives the copy of a node from the node and its copied sources, or `None` for the usual one."""


class Tile(NamedTuple):
    """The iterations `start … start + size - 1` of a range."""

    start: UOp
    size: UOp


def is_short(scope: UOp) -> bool:
    return scope.op is Ops.RANGE and scope.src[0].op is Ops.CONST and scope.src[0].arg <= SHORT


def is_free(scope: UOp) -> bool:
    return scope.op is Ops.RANGE and scope.arg.kind is AxisKind.FREE


def is_in_lockstep(scope: UOp) -> bool:
    return scope.op is Ops.RANGE and scope.arg.kind in (AxisKind.VECTOR, AxisKind.UNROLL)


def lanes_of(scope: UOp) -> int:
    """How many iterations `choose_lanes` wants at once, or 0. Such iterations are independent."""
    return int(scope.tag or 0) if scope.op is Ops.RANGE else 0


def in_order(scope: UOp) -> UOp:
    """A range with no permission to reorder, and no lanes."""
    return scope.replace(arg=scope.arg._replace(kind=AxisKind.ORDERED), tag=None)


def initials(region: Region) -> list[UOp]:
    return [carried.src[1] for carried in region.loop.carries]


def sorted_scopes(nodes: Iterable[UOp]) -> list[UOp]:
    return sorted(frozenset().union(*[node.scopes for node in nodes]), key=id_of)


def quotient(a: UOp, b: UOp | int) -> UOp:
    """Of a number that is not negative, by a positive one."""
    return a if b == 1 else a.apply(Ops.TRUNCDIV, a, b)


def ceiling(a: UOp, b: UOp | int) -> UOp:
    return a if b == 1 else quotient(a + (b - 1), b)


def _is_loose(node: UOp) -> bool:
    """A float must stay one node, or its copies might be rounded in different ways."""
    is_exact = not any(x.dtype.is_float for x in (node, *node.src))
    return node.op in Group.ELEMENTWISE and node.tag is None and is_exact


def settle(expression: UOp) -> UOp:
    """A value that is computed before a loop, with its constants folded and the rest left as it is.

    Its nodes are tagged, so the algebra neither multiplies them out into the positions inside the
    loop, nor spends time on proofs about them.
    """
    done: dict[UOp, UOp] = {}
    for node in expression.toposort(_is_loose):
        new = node.replace(src=[done.get(source, source) for source in node.src])
        if all(source.op is Ops.CONST for source in new.src):
            done[node] = UOp.const(evaluate(new, {}), new.dtype)
        elif new.bounds.low == new.bounds.high:
            done[node] = UOp.const(new.bounds.low, new.dtype)
        else:
            done[node] = new.replace(tag="settled")
    return done.get(expression, expression)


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
        carries = tuple(carry(scope, self._admit(x), slot) for slot, x in enumerate(initial))
        running = TRUE if old.running is TRUE else carries[old.running.arg]
        updates = self.iteration(position, [scope], carries)
        return results(Loop(scope, running, carries, tuple(updates)).node())

    def iteration(self, index: UOp, scopes: Sequence[UOp], carried: Sequence[UOp]) -> list[UOp]:
        """The updates of one iteration, which sits in `scopes`."""
        region = self.region
        done = dict(zip(region.loop.carries, map(self._admit, carried), strict=True))
        done[region.range] = index
        places = {region.range: list(scopes)}
        around = [index, *scopes, *carried]

        def new(node: UOp) -> UOp:
            return done[node] if node in done else self._admit(node)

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

    def _admit(self, node: UOp) -> UOp:
        return hold(node, self.guards) if node.dtype.is_memory else node


def keep_in_order(node: UOp, src: Sequence[UOp]) -> UOp | None:
    """The edit that makes every loop of a copy serial and scalar."""
    return in_order(node) if node.op is Ops.RANGE else None


def serial_range(size: UOp | int) -> UOp:
    return new_range(size, AxisKind.ORDERED)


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
