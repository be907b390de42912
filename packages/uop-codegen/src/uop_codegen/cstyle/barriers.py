"""Where a work-group must wait for itself.

Outside `THREAD` loops all threads take the same path, so a barrier may stand before any statement
there. One is needed where a statement touches a memory that another thread may have touched since
the last barrier, unless both only read. The iterations of a `GROUP` loop are independent, but those
that one work-group runs use the same local memory.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from uop.ir import AxisKind, Group, Ops, UOp
from uop.ir.args import Space
from uop.ir.loops import versions_read
from uop.runtime.description import Grid
from uop_codegen.cstyle.threads import is_launched_whole
from uop_codegen.gpu.phases.shape import kind_of
from uop_codegen.linearize import Block, Statement, visit_blocks


class Place(NamedTuple):
    """A memory that a work-group shares."""

    identity: Hashable
    space: Space


EXCHANGE = Place("exchange", Space.LOCAL)
"""Where threads leave values for each other."""
FAILED = Place("failed", Space.LOCAL)
"""Says that some thread has failed an assertion."""


class Touched(NamedTuple):
    read: frozenset[Place] = frozenset()
    written: frozenset[Place] = frozenset()
    written_by_first: frozenset[Place] = frozenset()
    """By thread 0, which does the writes outside `THREAD` loops."""

    def __or__(self, other: Touched) -> Touched:
        return Touched(*[a | b for a, b in zip(self, other, strict=True)])

    def conflicts(self, later: Touched) -> frozenset[Space]:
        places = (
            (later.read & (self.written | self.written_by_first))
            | (later.written & (self.read | self.written | self.written_by_first))
            | (later.written_by_first & (self.read | self.written))
        )
        return frozenset(place.space for place in places)

    def without(self, spaces: Iterable[Space]) -> Touched:
        return Touched(*[frozenset(x for x in part if x.space not in spaces) for part in self])


def plan_barriers(
    root: Block,
    grid: Grid,
    places: Mapping[UOp, Place],
    meets_at: Callable[[Statement], set[Place]],
) -> dict[UOp, frozenset[Space]]:
    """The statements that need a barrier before them, with the spaces that it must cover.

    `places` has each version of a shared memory. `meets_at` gives the renderer's own places that a
    statement ends by writing, waiting for with a barrier, and reading.
    """
    planner = _Planner(grid, places, meets_at)
    visit_blocks(root, planner.block)
    return planner.barriers


class _Planner:
    def __init__(
        self, grid: Grid, places: Mapping[UOp, Place], meets_at: Callable[[Statement], set[Place]]
    ) -> None:
        self.grid, self.places, self.meets_at = grid, places, meets_at
        self.barriers: dict[UOp, frozenset[Space]] = {}
        self.pending = Touched(written_by_first=frozenset({FAILED}))
        """Since the last barrier, on any path."""

    def block(self, block: Block) -> Iterator[Block]:
        for statement in block.statements:
            node = statement.node
            if node.op is Ops.IF:
                yield from self._branch(statement)
            elif is_launched_whole(node, self.grid):
                yield statement.blocks[0]
            elif node.op in Group.LOOP and kind_of(node) is not AxisKind.THREAD:
                yield from self._loop(statement)
            else:
                self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        node, own = statement.node, frozenset(self.meets_at(statement))
        if statement.blocks:
            touched = self._touched(inner.node for inner in statement.blocks[0].walk())
            touched = Touched(touched.read, touched.written_by_first)
        else:
            touched = self._touched([node])
        if node.op is Ops.BARRIER and node in self.places:
            self.barriers[node] = frozenset({self.places[node].space})
        self._wait_for(node, touched | Touched(written=own))
        self.pending |= touched
        if own:
            self.pending = self.pending.without({Space.LOCAL}) | Touched(read=own)

    def _wait_for(self, node: UOp, touched: Touched) -> None:
        if spaces := self.pending.conflicts(touched) | self.barriers.get(node, frozenset()):
            self.barriers[node] = spaces
            self.pending = self.pending.without(spaces)

    def _touched(self, nodes: Iterable[UOp]) -> Touched:
        """As if the nodes were outside `THREAD` loops."""
        read: set[Place] = set()
        written: set[Place] = set()
        for node in nodes:
            read.update(self.places[x] for x in versions_read(node) if x in self.places)
            if node.op in (Ops.STORE, Ops.ATOMIC, Ops.CUSTOM_WRITE) and node.src[0] in self.places:
                written.add(self.places[node.src[0]])
        return Touched(frozenset(read), written_by_first=frozenset(written))

    def _branch(self, statement: Statement) -> Iterator[Block]:
        before = self.pending
        yield statement.blocks[0]
        self.pending, after_yes = before, self.pending
        yield statement.blocks[1]
        self.pending |= after_yes

    def _loop(self, statement: Statement) -> Iterator[Block]:
        """A second look at the body, with what the first left pending, finds all that is needed."""
        node, (body,) = statement
        # What came before the loop is waited for once, and not on every trip.
        self._wait_for(node, self._touched(inner.node for inner in body.walk()))
        before = self.pending
        yield body
        left = self.pending
        self.pending = before | left.without([Space.GLOBAL] * (kind_of(node) is AxisKind.GROUP))
        if self.pending != before:
            yield body
        self.pending |= before | left
