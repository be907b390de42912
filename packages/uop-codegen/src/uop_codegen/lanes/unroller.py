"""Unroll and jam: each `UNROLL` loop becomes copies of its body that advance together.

What is the same in every copy exists once, and that includes inner loops and branches, which then
carry the values of all copies. Shared memory keeps one chain of versions, in which each store
becomes a run of stores, so all copies load a version before any of them replaces it. That is why a
short loop can repeat its last iteration in the spare copies and needs no second body.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from uop.ir.args import AxisKind
from uop.ir.loops import Branch, Loop, atomic, carry
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop_codegen.lanes.body import Accumulation, Body, LockstepError
from uop_codegen.lanes.sites import Site, replace_loops, unless_empty
from uop_codegen.lanes.values import broadcast
from uop_codegen.lanes.variance import find_varying
from uop_codegen.scopes import fresh, hold

if TYPE_CHECKING:
    from uop.plugins import PassContext

MAX_COPIES = 64


def unroll(graph: UOp, context: PassContext) -> UOp:
    """Remove each `FOR` whose range has the kind `UNROLL`."""
    return replace_loops(graph, AxisKind.UNROLL, _expand)


def _expand(body: Body) -> Sequence[UOp]:
    low, high = body.size.bounds
    if not 1 <= high <= MAX_COPIES:
        raise LockstepError("the size has no small bound")
    varying = find_varying(body, copies_control=True)
    for node in body.nodes:
        if node.op is Ops.ASSERT:
            raise LockstepError("an access would not wait for the check of its own copy")
        if node.op is Ops.ATOMIC and max(low, 1) < high and not body.owns(node.src[0]):
            raise LockstepError("an atomic cannot be repeated")
        if node.dtype.is_memory and not body.owns(node) and body.memory(node) in varying:
            raise LockstepError("shared memory is written where the iterations diverge")
    return unless_empty(body, Site.of(body), lambda site: _Jam(body, varying, site).emit())


class _Jam:
    """Builds all copies of a body in one sweep."""

    def __init__(self, body: Body, varying: set[UOp], site: Site) -> None:
        self.body, self.varying, self.site = body, varying, site
        self.certain: int = max(body.size.bounds.low, 1)
        """How many of the copies are always real iterations."""
        self.count: int = body.size.bounds.high
        last = (body.size - 1).maximum(0)
        self.copies = {
            body.range: [
                UOp.const(copy) if copy < self.certain else last.minimum(copy)
                for copy in range(self.count)
            ]
        }
        """For each old node, the new node of each copy."""
        for carried in body.loop.carries:
            self.copies[carried] = self[carried.src[1]]
        self._layouts: dict[UOp, list[int]] = {}

    def __getitem__(self, node: UOp) -> list[UOp]:
        found = self.copies.get(node)
        if found is None:
            found = self.copies[node] = [self.site.admit(node)] * self.count
        return found

    def emit(self) -> list[UOp]:
        for node in self.body.nodes:
            new = self._copy(node, self.count if node in self.varying else 1)
            self.copies[node] = new if len(new) == self.count else new * self.count
        loop, accumulations = self.body.loop, self.body.accumulations
        return [
            self._accumulate(carried, accumulations[slot])
            if slot in accumulations
            else self[loop.updates[slot]][0]
            for slot, carried in enumerate(loop.carries)
        ]

    def _copy(self, node: UOp, count: int) -> list[UOp]:
        """`count` copies of a node."""
        op = node.op
        if op is Ops.AFTER or op is Ops.ALLOC:
            return [self._copy_scoped(node, copy) for copy in range(count)]
        if op in Group.SCOPE:
            return [fresh(node, [self[x][copy] for x in node.src]) for copy in range(count)]
        if op is Ops.CARRY or (op is Ops.RESULT and node.src[0].op is not Ops.ATOMIC):
            maker = self.body.closer[node.src[0]] if op is Ops.CARRY else node.src[0]
            if maker not in self.varying:
                return self._copy_slot(node, maker, count)
        elif count == 1 and op in Group.CONTROL:
            return [self._jam(node)]
        elif count == 1 and op in Group.WRITE:
            return [self._chain(node)]
        rows = zip(*[self[source][:count] for source in node.src], strict=True)
        return [node.replace(src=src) for src in rows]

    def _copy_scoped(self, node: UOp, copy: int) -> UOp:
        first, *scopes = node.src
        new = [self[scope][copy] for scope in scopes if scope is not self.body.range]
        if node.op is Ops.ALLOC:
            return fresh(node, [first, *dict.fromkeys([*self.site.scopes, *new])])
        return hold(self[first][copy], dict.fromkeys([*self.site.guards, *new]))

    def _copy_slot(self, node: UOp, maker: UOp, count: int) -> list[UOp]:
        """A carry or a result of jammed control flow."""
        start, owner = self._layout(maker)[node.arg], self[node.src[0]][0]
        if node.op is Ops.RESULT:
            return [node.replace(src=(owner,), arg=start + copy) for copy in range(count)]
        return [carry(owner, self[node.src[1]][copy], start + copy) for copy in range(count)]

    def _layout(self, node: UOp) -> list[int]:
        """The first new slot for each old slot of jammed control flow, and then their number."""
        if node not in self._layouts:
            if node.op is Ops.IF:
                branch = Branch.of(node)
                slots = zip(branch.yes, branch.no, strict=True)
                differ = [not self.varying.isdisjoint(pair) for pair in slots]
            else:
                differ = [carried in self.varying for carried in Loop.of(node).carries]
            self._layouts[node] = [0, *accumulate(self.count if x else 1 for x in differ)]
        return self._layouts[node]

    def _jam(self, node: UOp) -> UOp:
        layout = self._layout(node)
        slots = len(layout) - 1
        head = len(node.src) - 2 * slots
        src = [self[source][0] for source in node.src[:head]]
        for place, source in enumerate(node.src[head:]):
            slot = place % slots
            src += self[source][: layout[slot + 1] - layout[slot]]
        return node.replace(src=src)

    def _chain(self, node: UOp) -> UOp:
        """The writes of all copies to one memory, one after another. Gives the last."""
        version = self[node.src[0]][0]
        rows = list(zip(*[self[source] for source in node.src[1:]], strict=True))
        if node.op is Ops.ATOMIC:
            for position, value in rows:
                version, _ = atomic(version, position, value, node.arg)
            return version.src[0]
        for row in rows if self.varying.intersection(node.src[1:]) else rows[:1]:
            version = node.replace(src=(version, *row))
        return version

    def _accumulate(self, carried: UOp, accumulation: Accumulation) -> UOp:
        total = carried.src[1]
        update = accumulation.update
        for copy in range(self.count):
            new = update.replace(src=[total if x is carried else self[x][copy] for x in update.src])
            if copy >= self.certain:
                new = broadcast(self.body.size > copy, total.dtype.lanes).where(new, total)
            total = new
        return total
