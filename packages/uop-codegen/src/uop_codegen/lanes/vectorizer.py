"""Vectorization: each iteration of a `VECTOR` loop becomes one lane, as in ISPC.

What is the same in every lane stays scalar. The lanes are a power of two; a loop that may have
fewer iterations gets a masked copy of its body, beside an unmasked one if it may also fill them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from uop import dtypes
from uop.ir.args import AxisKind
from uop.ir.loops import TRUE
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.tensors import neutral_of
from uop_codegen.lanes.accesses import Accesses
from uop_codegen.lanes.body import Accumulation, Body, LockstepError
from uop_codegen.lanes.control import Control
from uop_codegen.lanes.masks import Masks
from uop_codegen.lanes.sites import Site, choose, replace_loops, unless_empty
from uop_codegen.lanes.values import Values, broadcast, ramp, reduce_lanes
from uop_codegen.lanes.variance import find_varying
from uop_codegen.scopes import fresh, hold

if TYPE_CHECKING:
    from uop.plugins import PassContext

MAX_LANES = 256


def vectorize(graph: UOp, context: PassContext) -> UOp:
    """Remove each `FOR` whose range has the kind `VECTOR`."""
    return replace_loops(graph, AxisKind.VECTOR, _expand)


def _expand(body: Body) -> Sequence[UOp]:
    low, high = body.size.bounds
    if not 2 <= high <= MAX_LANES:
        raise LockstepError("the size has no small bound")
    if any(x.dtype.lanes > 1 for node in (body.node, *body.nodes) for x in node.src):
        raise LockstepError("the body holds vectors already")
    width = 1 << (high - 1).bit_length()
    varying = find_varying(body, copies_control=False)

    def full(site: Site) -> Sequence[UOp]:
        return _Widening(body, varying, site, width, TRUE).emit()

    def masked(site: Site) -> Sequence[UOp]:
        size = broadcast(body.size.cast(dtypes.int32), width)
        return _Widening(body, varying, site, width, ramp(1, dtypes.int32, width) < size).emit()

    def partial(site: Site) -> Sequence[UOp]:
        return unless_empty(body, site, masked)

    site = Site.of(body)
    if high < width:
        return partial(site)
    return full(site) if low == width else choose(site, body.size.eq(width), full, partial)


class _Widening:
    """Builds one vector copy of a body."""

    def __init__(self, body: Body, varying: set[UOp], site: Site, width: int, mask: UOp) -> None:
        self.body, self.varying, self.site, self.mask = body, varying, site, mask
        self.values = Values(body.range, width, varying, site)
        masks = Masks(body, varying, mask)
        self.control = Control(body, self.values, masks)
        self.accesses = Accesses(body, self.values, masks)
        self._yielded: dict[UOp, Sequence[UOp]] = {}
        for carried in body.loop.carries:
            self.values[carried] = site.admit(carried.src[1])

    def emit(self) -> list[UOp]:
        values = self.values
        for node in self.body.nodes:
            op = node.op
            if op in Group.ELEMENTWISE and node in self.varying:
                values.add_elementwise(node)
            elif op in Group.CONTROL:
                self._yielded[node] = self.control.close(node)
            elif op is Ops.ATOMIC:
                self._yielded[node] = [self.accesses.atomic(node, self._version(node))]
            else:
                values[node] = self._translate(node)
        loop, accumulations = self.body.loop, self.body.accumulations
        return [
            self._reduce(carried.src[1], accumulations[slot])
            if slot in accumulations
            else values[loop.updates[slot]]
            for slot, carried in enumerate(loop.carries)
        ]

    def _translate(self, node: UOp) -> UOp:
        op = node.op
        if op is Ops.LOAD:
            return self.accesses.load(node, self._version(node))
        if op is Ops.STORE:
            return self.accesses.store(node, self._version(node))
        if op is Ops.ASSERT:
            return self.accesses.check(node, self._version(node))
        if op in Group.SCOPE:
            return self.control.open(node)
        if op is Ops.CARRY:
            return self.control.carry(node)
        if op is Ops.RESULT:
            return self._yielded[node.src[0]][int(node.arg)]
        if op is Ops.ALLOC:
            size = node.src[0] * self.values.width if node in self.varying else node.src[0]
            return fresh(node, [size, *self._scopes(node, self.site.scopes)])
        if op is Ops.AFTER:
            return hold(self._held(node), self._scopes(node, self.site.guards))
        return node.replace(src=[self.values[source] for source in node.src])

    def _version(self, node: UOp) -> UOp:
        return self.control.version(node.src[0], self.body.home[node])

    def _held(self, node: UOp) -> UOp:
        if node.dtype.is_memory:
            return self._version(node)
        held = node.src[0]
        return self.values.vector(held) if node in self.varying else self.values[held]

    def _scopes(self, node: UOp, around: Sequence[UOp]) -> list[UOp]:
        """The new form of the scopes that a node lists, with `around` in the place of the range."""
        kept = [x for x in node.src[1:] if x is not self.body.range]
        new = [self.values[x] for x in kept if x not in self.control.speculated]
        return list(dict.fromkeys([*around, *new]))

    def _reduce(self, initial: UOp, accumulation: Accumulation) -> UOp:
        update = accumulation.update
        lanes, *factors = map(self.values.vector, accumulation.operands)
        op = Ops.ADD if factors else update.op
        if factors:
            lanes = UOp(Ops.MUL, lanes.dtype, (lanes, *factors), update.arg)
        if self.mask is not TRUE:
            lanes = self.mask.where(lanes, neutral_of(op, update.dtype))
        return update.replace(op=op, src=(initial, reduce_lanes(op, lanes)))
