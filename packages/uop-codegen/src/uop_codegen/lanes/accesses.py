"""Loads, stores, atomics and checks of a vectorized body.

No lane that is masked off touches shared memory, padding aside. Memory that is private to an
iteration is widened with the lane as its fastest axis, so that the same position in every lane is
one contiguous access.
"""

from __future__ import annotations

from uop import dtypes
from uop.ir.algebra import linear_form
from uop.ir.loops import TRUE, after, atomic, branch, load, store
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop_codegen.lanes.body import Body
from uop_codegen.lanes.masks import Masks, any_lane, both
from uop_codegen.lanes.values import Affine, Values, broadcast, lane_of, ramp


class Accesses:
    def __init__(self, body: Body, values: Values, masks: Masks) -> None:
        self.body, self.values, self.masks = body, values, masks
        self._sparse = {
            body.memory(node.src[0])
            for node in body.nodes
            if node.op is Ops.ATOMIC or (node.op is Ops.STORE and not self._writes_all_lanes(node))
        }
        """Private memory that is not here is written in all lanes at once, even those past the end
        of the loop. It needs no mask, and no lane of it is ever read uninitialised."""

    def load(self, node: UOp, version: UOp) -> UOp:
        values, width = self.values, self.values.width
        gate = node.src[2]
        if node not in values.varying:
            return node.replace(src=(version, values[node.src[1]], values[gate]))
        form = self._form(node)
        if form is not None and form.stride == 0:
            if gate not in values.varying:
                return broadcast(load(version, form.base, values[gate]), width)
            element = load(version, form.base, any_lane(self._gate(node)))
            return values.vector(gate).where(broadcast(element, width), 0)
        if form is not None and form.stride == 1:
            return load(version, form.base, self._gate(node), width)
        if form is not None and form.stride == -1:
            gate = _reverse(self._gate(node))
            return _reverse(load(version, form.base - (width - 1), gate, width))
        return load(version, self._positions(node, form), self._gate(node))

    def store(self, node: UOp, version: UOp) -> UOp:
        values = self.values
        form, gate = self._form(node), self._gate(node)
        if form is not None and form.stride == 0 and node.src[2] not in values.varying:
            gate = any_lane(gate) if node.src[3] in values.varying else values[node.src[3]]
            return store(version, form.base, values[node.src[2]], gate)
        value = values.vector(node.src[2])
        if form is not None and form.stride == 1:
            return store(version, form.base, value, gate)
        if form is not None and form.stride == -1:
            return store(version, form.base - (values.width - 1), _reverse(value), _reverse(gate))
        return store(version, self._positions(node, form), value, gate)

    def atomic(self, node: UOp, version: UOp) -> UOp:
        """The version after each active lane has had its turn."""
        positions = self._positions(node, self._form(node))
        operands = self.values.vector(node.src[2])
        mask = self.masks[self.body.home[node]]
        for lane in range(self.body.size.bounds.high):
            position = lane_of(positions, lane).cast(dtypes.index)
            active = TRUE if mask is TRUE else lane_of(mask, lane)
            version = _atomic_if(active, version, position, lane_of(operands, lane), node.arg)
        return version

    def check(self, node: UOp, status: UOp) -> UOp:
        """An assertion that fails if it does in any active lane."""
        condition = node.src[1]
        if condition not in self.values.varying:
            return node.replace(src=(status, self.values[condition]))
        failing = both(self.masks[self.body.home[node]], ~self.values.vector(condition))
        return node.replace(src=(status, ~any_lane(failing)))

    def _writes_all_lanes(self, node: UOp) -> bool:
        varying = self.values.varying
        uniform = node.src[1] not in varying and node.src[3] not in varying
        return uniform and not self.masks.diverges(self.body.home[node])

    def _form(self, node: UOp) -> Affine | None:
        form = self.values.affine(node.src[1])
        if form is None or node.src[0] not in self.values.varying:
            return form
        return Affine(form.base * self.values.width, form.stride * self.values.width + 1)

    def _positions(self, node: UOp, form: Affine | None) -> UOp:
        values = self.values
        lanes = values.width if node.src[0] in values.varying else 1
        # A position that is used lies within the memory, whatever its own bounds say.
        size = self.body.memory(node.src[0]).src[0].bounds.high * lanes
        reach = min(size, (node.src[1].bounds.high + 1) * lanes)
        dtype = dtypes.int32 if reach <= dtypes.int32.max else dtypes.index
        if form is not None:
            return values.spread(form, dtype)
        positions = values.vector(node.src[1], dtype)
        return positions if lanes == 1 else positions * lanes + ramp(1, dtype, lanes)

    def _gate(self, node: UOp) -> UOp:
        """The access's own gate, with the mask where one is needed."""
        values = self.values
        version, position, gate = node.src[0], node.src[1], node.src[-1]
        own = values.vector(gate) if gate in values.varying else values[gate]
        dense = version in values.varying and self.body.memory(version) not in self._sparse
        if (dense and values.varying.isdisjoint((position, gate))) or self._is_whole_row(node):
            return own
        return both(self.masks[self.body.home[node]], own)

    def _is_whole_row(self, node: UOp) -> bool:
        """Whether the lanes past the end of the loop would only touch the padding of a row."""
        memory, form = self.body.memory(node.src[0]), self._form(node)
        if memory.op is not Ops.ALLOC or memory.arg.row != self.values.width:
            return False
        if form is None or form.stride != 1 or self.masks.diverges(self.body.home[node]):
            return False
        start = linear_form(form.base)
        return all(n % self.values.width == 0 for n in (start.constant, *start.terms.values()))


def _reverse(value: UOp) -> UOp:
    lanes = value.dtype.lanes
    if lanes == 1:
        return value
    return UOp(Ops.VECTOR, value.dtype, tuple(lane_of(value, i) for i in reversed(range(lanes))))


def _atomic_if(active: UOp, version: UOp, position: UOp, value: UOp, op: Ops) -> UOp:
    if active is TRUE:
        return atomic(version, position, value, op)[0]
    return branch(
        active,
        lambda side: atomic(after(version, side), position, value, op)[:1],
        lambda _: [version],
    )[0]
