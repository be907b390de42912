"""The part of a kernel that is outside its `GROUP` loops, as the host will walk through it.

A region is a scope that the host runs. It alternates between serial segments and what they lie
between, which are `GROUP` loops and the control flow around those. Segments are numbered by a
clock that ticks for each statement, so that it is plain what may be written between two places.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from uop.ir import AxisKind, Group, Ops, UOp, loops
from uop.ir.blocks import Block, Statement, blocks_of
from uop.ir.loops import Branch, Loop
from uop_codegen.gpu.phases.shape import kind_of


@dataclass(eq=False)
class Control:
    """A loop or a branch that the host runs."""

    node: UOp
    regions: list[Region] = field(default_factory=list)
    start: int = 0
    end: int = 0


@dataclass(eq=False)
class Segment:
    """What one launch does: a `GROUP` loop, or serial statements."""

    loops: tuple[Control, ...]
    """Those of the host that it is in, outermost first."""
    start: int
    end: int
    is_serial: bool = True
    effects: list[UOp] = field(default_factory=list)
    """The statements that must run here, and only here."""
    exports: dict[object, UOp] = field(default_factory=dict)
    """The values that it leaves for later phases, by the keys of their cells."""


Region = list[Segment | Control]


class Place(NamedTuple):
    segment: Segment
    time: int


class Outline:
    def __init__(self, kernel: UOp) -> None:
        nodes = kernel.toposort()
        self.nodes = set(nodes)
        self.memories = loops.memories_of(nodes)
        self.places: dict[UOp, Place] = {}
        """Of each statement of a region."""
        self.hosted: dict[UOp, UOp] = {}
        """Each scope that the host runs, with its loop or branch."""
        self._writes: dict[UOp, list[int]] = defaultdict(list)
        self._checks: list[int] = []
        self._clock = 0
        self.status: UOp | None = None
        """The memory that a failed check writes."""
        self.root = self._region(blocks_of(kernel), ())
        self.known = self._known_to_host(nodes)
        """The scalars that do not depend on data, but for the path that the host has taken."""

    def _region(self, block: Block, around: tuple[Control, ...]) -> Region:
        """This recurses only as deep as the user's own loops and branches are nested."""
        serial = Segment(around, self._clock, self._clock)
        region: Region = [serial]
        for statement in block.statements:
            node = statement.node
            self._clock += 1
            if kind_of(node) is AxisKind.GROUP:
                region.append(Segment(around, self._clock, self._clock, is_serial=False))
                self._add(region[-1], statement)
            elif any(kind_of(x.node) is AxisKind.GROUP for x in _contents(statement)):
                region.append(self._control(statement, around))
            else:
                self._add(serial, statement)
                continue
            self._clock += 1
            region.append(serial := Segment(around, self._clock, self._clock))
        return region

    def _control(self, statement: Statement, around: tuple[Control, ...]) -> Control:
        control = Control(statement.node, start=self._clock)
        self.hosted |= dict.fromkeys(statement.node.closes, statement.node)
        inner = around if statement.node.op is Ops.IF else (*around, control)
        control.regions = [self._region(block, inner) for block in statement.blocks]
        control.end = self._clock
        return control

    def _add(self, segment: Segment | Control, statement: Statement) -> None:
        assert isinstance(segment, Segment)
        node, segment.end = statement.node, self._clock
        self.places[node] = Place(segment, self._clock)
        if has_effect(node):
            segment.effects.append(node)
        for inner in [node, *[x.node for x in _contents(statement)]]:
            if inner.op in Group.WRITE:
                self._writes[self.memories[inner.src[0]]].append(self._clock)
            if inner.op is Ops.ASSERT:
                self.status = self.memories[inner]
                self._checks.append(self._clock)

    def segment_of(self, node: UOp) -> Segment | None:
        """Where a statement of a region is computed. That of the host's control flow has none."""
        place = self.places.get(node.src[0] if node.op is Ops.RESULT else node)
        return None if place is None else place.segment

    def is_hosted(self, node: UOp) -> bool:
        """It is a scope that the host runs, or is carried or yielded by one."""
        if node.op is Ops.RESULT:
            return node.src[0].op in Group.CONTROL and node.src[0].closes[0] in self.hosted
        return (node.src[0] if node.op is Ops.CARRY else node) in self.hosted

    def can_repeat(self, load: UOp, segment: Segment) -> bool:
        """Nothing writes the memory from the load until the later segment has ended."""
        time = self.places[load].time
        end = max([segment.end, *[loop.end for loop in segment.loops if loop.start > time]])
        writes = self._writes[self.memories[load.src[0]]]
        return bisect.bisect(writes, time) == bisect.bisect(writes, end)

    def may_have_failed(self, segment: Segment, *, after: bool = False) -> bool:
        """A check may have run before the segment starts, or before it ends."""
        if not self._checks:
            return False
        if segment.loops:
            return self._checks[0] <= segment.loops[0].end
        return self._checks[0] <= segment.end if after else self._checks[0] < segment.start

    def _known_to_host(self, nodes: list[UOp]) -> set[UOp]:
        """Carries are taken to be known, until their updates turn out not to be."""
        if not self.hosted:
            return self._derive(nodes, set())
        unknown: set[UOp] = set()
        carried = [
            pair
            for node in self.hosted.values()
            if node.op in Group.LOOP
            for pair in zip(Loop.of(node).carries, Loop.of(node).updates, strict=True)
        ]
        while True:
            known = self._derive(nodes, unknown)
            lost = {carry for carry, update in carried if carry in known and update not in known}
            if not lost:
                return known
            unknown |= lost

    def _derive(self, nodes: list[UOp], unknown: set[UOp]) -> set[UOp]:
        known: set[UOp] = set()
        for node in nodes:
            if node.dtype.is_memory or node.dtype.lanes > 1 or node in unknown:
                continue
            if node.op in (Ops.CONST, Ops.VARIABLE) or node.op in Group.ELEMENTWISE:
                needs = node.src
            elif node.op is Ops.AFTER and node in self.places:
                needs = node.src[:1]
            elif not self.is_hosted(node) or node.op is Ops.SCOPE:
                continue
            elif node.op is Ops.RANGE:
                needs = ()
            elif node.op is Ops.CARRY:
                needs = node.src[1:]
            elif node.src[0].op is Ops.IF:
                branch = Branch.of(node.src[0])
                needs = branch.yes[node.arg], branch.no[node.arg]
            else:
                needs = (Loop.of(node.src[0]).carries[node.arg],)
            if known.issuperset(needs):
                known.add(node)
        return known


def has_effect(node: UOp) -> bool:
    """It cannot be repeated in a later phase: it writes, or may take long."""
    if node.op is Ops.CUSTOM:
        return any(source.dtype.is_memory for source in node.src)
    return node.op in Group.WRITE or node.op in Group.CONTROL


def _contents(statement: Statement) -> list[Statement]:
    return [inner for block in statement.blocks for inner in block.walk()]
