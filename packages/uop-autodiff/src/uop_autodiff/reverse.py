"""Reverse mode on a tensor graph. The result is a tensor graph, which can be differentiated too."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from uop.ir import Group, Ops, UOp, tensors
from uop_autodiff import calls, elementwise, marks, tensor_rules
from uop_autodiff.elementwise import Cotangent
from uop_autodiff.restoring import Values
from uop_autodiff.sums import added_at, summed


def vjp(
    outputs: Sequence[UOp],
    cotangents: Sequence[UOp],
    inputs: Sequence[UOp],
    fixed: Iterable[UOp] = (),
) -> list[UOp | None]:
    """The gradient of `sum(output * cotangent)` for each input, or `None` if none reaches it.

    A cotangent has its output's shape and dtype. No gradient passes through an input, and
    none is looked for below a node in `fixed`.
    """
    sources = set(inputs)
    ends = sources.union(fixed)
    nodes = UOp.sink(*outputs).toposort(lambda node: node not in ends)[:-1]
    sweep = _Sweep(nodes, sources)
    for output, cotangent in zip(outputs, cotangents, strict=True):
        sweep.add(output, Cotangent(cotangent))
    for node in reversed(nodes):
        sweep.pass_through(node)
    found = {x: tensors.zeros_like(x) for x in sweep.reached_by_zero & sources}
    found |= {x: total.value for x, total in sweep.totals.items()}
    return list(map(found.get, inputs))


def varying_sources(node: UOp, varying: Collection[UOp]) -> list[int]:
    """The slots of the sources among `varying` to which a node passes a gradient."""
    if marks.is_group(node):
        return [slot for slot, x in enumerate(marks.parts_of(node)[0]) if x in varying]
    if marks.is_ruled(node):
        return [1] if node.src[1] in varying and node.dtype.is_float else []
    if node.op is Ops.DETACH or not (node.dtype.is_float or node.op is Ops.CALL):
        return []
    slots = [slot for slot, source in enumerate(node.src) if source in varying]
    if node.op in Group.ELEMENTWISE:
        return [slot for slot in slots if elementwise.passes_gradient(node, slot)]
    return slots


def linked_sources(node: UOp, linked: Collection[UOp]) -> list[int]:
    """`varying_sources`, and the operand of a rounding, whose gradient exists and is 0."""
    if node.op in Group.ROUNDING:
        return [0] if node.src[0] in linked else []
    return varying_sources(node, linked)


class _Sweep:
    def __init__(self, nodes: Sequence[UOp], inputs: set[UOp]) -> None:
        self.totals: dict[UOp, Cotangent] = {}
        self.reached_by_zero: set[UOp] = set()
        """What lies below a rounding, an empty selection, or a write of every element."""
        self._seeds: dict[UOp, dict[int, UOp]] = {}
        """For each `CALL` and each rule, the cotangents of its results."""
        self._varying = set(inputs)
        self._linked = set(inputs)
        self._level: set[UOp] = set()
        """What is linked to an input only through a rounding. No cotangent is built for it."""
        for node in nodes:
            if varying_sources(node, self._varying):
                self._varying.add(node)
                self._linked.add(node)
            elif node not in inputs and linked_sources(node, self._linked):
                self._level.add(node)
                self._linked.add(node)
        self._values = Values(nodes)

    def add(self, node: UOp, cotangent: Cotangent) -> None:
        known = self.totals.get(node)
        self.totals[node] = cotangent if known is None else known.plus(cotangent)

    def _take(self, node: UOp) -> UOp:
        """The total so far, for an update that adds to it in place."""
        known = self.totals.pop(node, None)
        return tensors.zeros_like(node) if known is None else known.value

    def pass_through(self, node: UOp) -> None:
        is_reached = node in self.totals or node in self._seeds
        if node in self.reached_by_zero or (is_reached and node in self._level):
            self.reached_by_zero.update(node.src[n] for n in linked_sources(node, self._linked))
        elif is_reached and self._level:
            self.reached_by_zero.update(self._level.intersection(node.src))
        if node in self._seeds:
            (self._call if node.op is Ops.CALL else self._rule)(node)
            return
        cotangent = self.totals.pop(node, None)
        if cotangent is None:
            return
        if node.op is Ops.RESULT or marks.is_ruled(node):
            if node in self._varying:
                self._seeds.setdefault(node.src[-1], {})[node.arg] = cotangent.value
            return
        value = self._values.of(node)
        for slot in varying_sources(node, self._varying):
            source = node.src[slot]
            if node.op is Ops.GATHER:
                total = added_at(self._take(source), value.src[1], cotangent.value)
                self.add(source, Cotangent(total))
            elif node.op in Group.ELEMENTWISE:
                self.add(source, _fitted(elementwise.pull_back(value, slot, cotangent), source))
            elif (moved := tensor_rules.pull_back(value, slot, cotangent)) is not None:
                self.add(source, moved)
            else:
                self.reached_by_zero.add(source)

    def _rule(self, group: UOp) -> None:
        seeds, slots = self._seeds.pop(group), varying_sources(group, self._varying)
        for slot, total in group.tag.pull_back(*marks.parts_of(group), seeds, slots).items():
            self.add(group.src[slot], Cotangent(total))

    def _call(self, node: UOp) -> None:
        seeds, slots = self._seeds.pop(node), varying_sources(node, self._varying)
        read = [slot for slot in slots if slot not in node.arg.writes]
        starts = {slot: self._take(node.src[slot]) for slot in read} | seeds
        operands = [self._values.whole(source) for source in node.src]
        totals = calls.pull_back(self._values.of(node), operands, slots, starts)
        for slot in slots:
            if slot in totals:
                self.add(node.src[slot], Cotangent(totals[slot]))


def _fitted(cotangent: Cotangent, operand: UOp) -> Cotangent:
    """A 0-d operand of an elementwise op has served every element."""
    rank = len(cotangent.value.shape)
    if operand.shape or not rank:
        return cotangent
    return Cotangent(summed(cotangent.value, range(rank)))
