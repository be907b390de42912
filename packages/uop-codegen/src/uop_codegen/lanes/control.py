"""Loops and branches inside a vectorized body.

Where all lanes agree, control flow stays as it is, and carries vectors. Where they diverge, a loop
runs until its last lane is done and freezes the others' results, and a branch runs one side after
the other, each only if a lane takes it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from uop import dtypes
from uop.ir.args import AxisKind
from uop.ir.loops import TRUE, Branch, Loop, carry, new_range, new_scope, previous_version, results
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop_codegen.lanes.body import Body
from uop_codegen.lanes.masks import Masks, any_lane, both
from uop_codegen.lanes.values import Values, broadcast, fits_int32, reduce_lanes
from uop_codegen.scopes import fresh

MAX_SPECULATED_OPS = 16
"""A pure side of at most this many ops costs less than the test that would skip it."""


class Control:
    """Translates control flow. Its parts must come in the order of `Body.nodes`."""

    def __init__(self, body: Body, values: Values, masks: Masks) -> None:
        self.body, self.values, self.masks = body, values, masks
        self.varying = values.varying
        self.speculated = _find_speculated_sides(body, values.varying)
        """Sides that run whether or not a lane takes them, and so have no new scope."""
        self._after_yes: dict[UOp, Sequence[UOp]] = {}

    def version(self, old: UOp, scope: UOp) -> UOp:
        """A version as a scope sees it: the second side of a branch follows the first's writes."""
        body = self.body
        while scope is not body.range and body.depth(scope) > body.depth(old):
            node = body.closer[scope]
            is_second = node.op is Ops.IF and scope is node.src[2]
            if is_second and node in self.varying and scope not in self.speculated:
                for slot, yielded in enumerate(Branch.of(node).yes):
                    if yielded.dtype.is_memory and body.memory(yielded) is body.memory(old):
                        return self._run_first_side(node)[slot]
            scope = body.parent[scope]
        return self.values[old]

    def open(self, scope: UOp) -> UOp:
        """The new form of a range or a scope. Also sets its mask."""
        node, around = self.body.closer[scope], self.masks.around(scope)
        self.masks[scope] = around
        if node not in self.varying:
            return fresh(scope, [self.values[size] for size in scope.src])
        if node.op is Ops.IF:
            self.masks[scope] = both(around, self._takes(scope))
        if node.op is not Ops.FOR:
            return new_scope()
        size = scope.src[0]
        if size not in self.varying:
            return new_range(self.values[size], AxisKind.ORDERED)
        sizes = self._sizes(scope)
        longest = reduce_lanes(Ops.MAX, sizes if around is TRUE else around.where(sizes, 0))
        new = new_range(longest.cast(dtypes.index).minimum(size.bounds.high), AxisKind.ORDERED)
        self.masks[scope] = both(around, self._has_iteration(scope, new))
        return new

    def carry(self, node: UOp) -> UOp:
        scope, initial = node.src
        closer = self.body.closer[scope]
        start = self._pass_on(initial, scope, node in self.varying)
        if closer not in self.varying or node is not Loop.of(closer).running:
            return carry(self.values[scope], start, node.arg)
        # Lanes that are inactive around the loop start as finished, so the flag is the mask.
        flag = carry(self.values[scope], both(self.masks.around(scope), start), node.arg)
        self.masks[scope] = both(flag, self._has_iteration(scope, self.values[scope]))
        return flag

    def close(self, node: UOp) -> Sequence[UOp]:
        """What a `FOR`, a `WHILE` or an `IF` yields."""
        if node.op is not Ops.IF:
            return self._close_loop(node)
        return self._close_divergent(node) if node in self.varying else self._close_uniform(node)

    def _pass_on(self, old: UOp, scope: UOp, as_vector: bool) -> UOp:
        if old.dtype.is_memory:
            return self.version(old, scope)
        return self.values.vector(old) if as_vector else self.values[old]

    def _sizes(self, scope: UOp) -> UOp:
        size = scope.src[0]
        return self.values.vector(size, dtypes.int32 if fits_int32(size) else dtypes.index)

    def _has_iteration(self, scope: UOp, iteration: UOp | int) -> UOp:
        """The lanes whose own size is above an iteration that the longest lane runs."""
        if scope.op is not Ops.RANGE or scope.src[0] not in self.varying:
            return TRUE
        sizes = self._sizes(scope)
        if isinstance(iteration, int):
            return sizes > iteration
        return sizes > broadcast(iteration.cast(sizes.dtype), self.values.width)

    def _close_loop(self, node: UOp) -> Sequence[UOp]:
        old = Loop.of(node)
        scope, active = self.values[old.scope], self.masks[old.scope]
        carries = [self.values[carried] for carried in old.carries]
        updates = [
            self._pass_on(update, old.scope, carried in self.varying)
            for carried, update in zip(old.carries, old.updates, strict=True)
        ]
        if node not in self.varying:
            running = self.values[old.running]
            return results(Loop(scope, running, tuple(carries), tuple(updates)).node())
        slots = list(range(len(carries)))
        for slot, carried in enumerate(old.carries):
            is_needed = UOp(Ops.RESULT, carried.dtype, (node,), slot) in self.body.home
            if carried is old.running and (carries[slot] is active or not is_needed):
                updates[slot] &= active
            elif carried.dtype.is_memory or not is_needed:
                continue
            elif carried in self.varying:
                updates[slot] = active.where(updates[slot], carries[slot])
            else:  # The value is shared, but each lane leaves with the one that it saw last.
                slots[slot] = len(carries)
                carries.append(carry(scope, self.values.vector(carried.src[1]), slots[slot]))
                updates.append(active.where(self.values.vector(old.updates[slot]), carries[-1]))
        running = TRUE
        if old.running is not TRUE:
            slot = old.running.arg
            first = both(carries[slot].src[1], self._has_iteration(old.scope, 0))
            following = scope + 1 if node.op is Ops.FOR else 0
            running = carry(scope, any_lane(first), len(carries))
            carries.append(running)
            updates.append(any_lane(both(updates[slot], self._has_iteration(old.scope, following))))
        finals = results(Loop(scope, running, tuple(carries), tuple(updates)).node())
        return [finals[slot] for slot in slots]

    def _close_uniform(self, node: UOp) -> Sequence[UOp]:
        old = Branch.of(node)
        yes, no = [], []
        for pair in zip(old.yes, old.no, strict=True):
            as_vector = not self.varying.isdisjoint(pair)
            yes.append(self._pass_on(pair[0], old.yes_scope, as_vector))
            no.append(self._pass_on(pair[1], old.no_scope, as_vector))
        condition, yes_scope, no_scope = (self.values[source] for source in node.src[:3])
        return results(Branch(condition, yes_scope, no_scope, tuple(yes), tuple(no)).node())

    def _close_divergent(self, node: UOp) -> Sequence[UOp]:
        old = Branch.of(node)
        if old.no_scope not in self.speculated:
            return self._run_side(old.no_scope, old.no, self._run_first_side(node), blend=True)
        otherwise = [
            self._entry(old.no_scope, x) if x.dtype.is_memory else self.values.vector(x)
            for x in old.no
        ]
        return self._run_side(old.yes_scope, old.yes, otherwise, blend=True)

    def _run_first_side(self, node: UOp) -> Sequence[UOp]:
        if node not in self._after_yes:
            old = Branch.of(node)
            otherwise = [
                self._entry(old.yes_scope, x)
                if x.dtype.is_memory
                else UOp.const(0, x.dtype.vec(self.values.width))
                for x in old.yes
            ]
            self._after_yes[node] = self._run_side(old.yes_scope, old.yes, otherwise, blend=False)
        return self._after_yes[node]

    def _run_side(
        self, side: UOp, yielded: Sequence[UOp], otherwise: Sequence[UOp], *, blend: bool
    ) -> Sequence[UOp]:
        """A side's values, or `otherwise` if it is skipped; with `blend`, also in other lanes."""
        taken = [self._pass_on(old, side, as_vector=True) for old in yielded]
        if blend:
            takes = self._takes(side)
            taken = [
                new if new.dtype.is_memory else takes.where(new, other)
                for new, other in zip(taken, otherwise, strict=True)
            ]
        if side in self.speculated:
            return taken
        wanted, scope = any_lane(self.masks[side]), self.values[side]
        # A version that the side leaves alone goes around it, as nothing would hold it in there.
        slots = [slot for slot, new in enumerate(taken) if new is not otherwise[slot]]
        yes, no = (tuple(values[slot] for slot in slots) for values in (taken, otherwise))
        chosen = results(Branch(wanted, scope, new_scope(), yes, no).node())
        for slot, value in zip(slots, chosen, strict=True):
            taken[slot] = value
        return taken

    def _takes(self, side: UOp) -> UOp:
        node = self.body.closer[side]
        condition = self.values.vector(node.src[0])
        return condition if side is node.src[1] else ~condition

    def _entry(self, side: UOp, version: UOp) -> UOp:
        """The version that a side starts from, given the one that it yields."""
        while self.body.depth(version) >= self.body.depth(side):
            earlier = previous_version(version)
            assert earlier is not None, "a side yields memory that is private to it"
            version = earlier
        return self.version(version, self.body.parent[side])


def _find_speculated_sides(body: Body, varying: set[UOp]) -> set[UOp]:
    sides = {s for s, node in body.closer.items() if node.op is Ops.IF and node in varying}
    if not sides:
        return sides
    costs: Counter[UOp] = Counter()
    for node in body.nodes:
        home = body.home[node]
        if home in sides and node.op is not Ops.AFTER and node is not home:
            is_pure = node.op in Group.ELEMENTWISE and home not in node.scopes
            costs[home] += 1 if is_pure else MAX_SPECULATED_OPS + 1
    return {side for side in sides if costs[side] <= MAX_SPECULATED_OPS}
