"""From the kernel level to the loop level: each range becomes a `FOR`.

Nodes that close the same ranges in the same place share one loop nest. A reduction becomes a
carried value, and a stage becomes a carried version of its memory. What is at the loop level
already stays as it is.
"""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

from uop.ir import AxisKind, Ops, UOp, loops, tensors
from uop.ir.algebra import simplify
from uop.ir.loops import TRUE, Loop
from uop.ir.node import as_node
from uop.plugins import PassContext
from uop_codegen.scopes import fresh, sorted_scopes

ATOMIC = "atomic"
"""The tag of a combining `STAGE` whose iterations may run at once and write one element."""

_MERGED = frozenset({AxisKind.PARALLEL, AxisKind.GROUP})


def build_loops(kernel: UOp, _: PassContext) -> UOp:
    nodes = kernel.toposort()
    siblings: dict[object, list[UOp]] = {}
    for node in nodes:
        if node.op is Ops.REDUCE or (node.op is Ops.STAGE and node.closes):
            siblings.setdefault((node.closes, node.scopes), []).append(node)
    together = {node: group for group in siblings.values() for node in group}

    # Siblings are built at once: the first waits for the sources of all, and the others for it.
    needs = {node: node.src for node in nodes}
    for first, *others in siblings.values():
        needs[first] = tuple(source for member in (first, *others) for source in member.src)
        needs.update(dict.fromkeys(others, (first,)))
    built: dict[UOp, UOp] = {}
    for node in graphlib.TopologicalSorter(needs).static_order():
        if node in built:
            continue
        group = together.get(node, [node])
        members = [member.replace(src=[built[s] for s in member.src]) for member in group]
        if node.op is Ops.REDUCE or node.op is Ops.STAGE:
            built.update(zip(group, _build_nest(members), strict=True))
        else:
            is_read = node.op is Ops.INDEX
            built[node] = members[0].replace(op=Ops.LOAD) if is_read else members[0]
    return loops.renumber(simplify(built[kernel]))


def _build_nest(binders: Sequence[UOp]) -> tuple[UOp, ...]:
    """The results of one loop nest that does the work of all `binders`."""
    outer = sorted_scopes(binders[:1])
    scopes, values = _own_scopes(binders[0].closes)
    levels = [[_initial(binder, outer) for binder in binders]]
    for scope in scopes:
        levels.append([loops.carry(scope, value, slot) for slot, value in enumerate(levels[-1])])

    # Inside the nest, a buffer that it writes is read at the version that it carries.
    pairs = list(zip(binders, levels[-1], strict=True))
    versions = {b.src[0]: c for b, c in pairs if b.op is Ops.STAGE and b.src[0].op is not Ops.ALLOC}
    operands = [b.src[1:3] if b.op is Ops.STAGE else b.src[:1] for b in binders]
    body = _Body(values, versions, scopes[-1] if scopes else None, len(binders))
    updates = [
        _update(binder, current, [body.copy(x) for x in parts], body.copy(_is_begun(binder)))
        for (binder, current), parts in zip(pairs, operands, strict=True)
    ]
    levels[-1] += body.scans
    updates += body.scans.values()
    for scope, carries in zip(reversed(scopes), reversed(levels), strict=False):
        loop = Loop(scope, TRUE, tuple(carries), tuple(updates)).node()
        updates = list(loops.results(loop)[: len(binders)])
    return tuple(updates)


def _own_scopes(ranges: Sequence[UOp]) -> tuple[list[UOp], dict[UOp, UOp]]:
    """New ranges for one nest, and what each old one is in terms of them.

    Leading parallel ranges become a single loop, so that all their points are tasks or groups.
    """
    count = next((n for n, r in enumerate(ranges) if r.arg.kind not in _MERGED), len(ranges))
    scopes: list[UOp] = []
    values: dict[UOp, UOp] = {}
    if count > 1:
        sizes = [r.src[0] for r in ranges[:count]]
        points = simplify(as_node(tensors.product(sizes)))
        scopes.append(loops.new_range(points, ranges[0].arg.kind))
        for place, old in enumerate(ranges[:count]):
            quotient = scopes[0] // tensors.product(sizes[place + 1 :])
            values[old] = simplify(quotient % sizes[place] if place else quotient)
    for old in ranges[len(values) :]:
        values[old] = loops.new_range(_Body(values, {}, None, 0).copy(old.src[0]), old.arg.kind)
        scopes.append(values[old])
    return scopes, values


def _initial(binder: UOp, outer: Sequence[UOp]) -> UOp:
    if binder.op is Ops.REDUCE:
        return UOp.const(tensors.identity_of(binder.arg.op, binder.dtype), binder.dtype)
    target = binder.src[0]
    if target.op is Ops.ALLOC:
        return fresh(target, (target.src[0], *outer))
    return target


def _is_begun(binder: UOp) -> UOp:
    """Whether a stage that combines into a new array has written the current element before."""
    if binder.op is not Ops.STAGE or binder.src[0].op is not Ops.ALLOC or binder.arg is None:
        return TRUE
    terms = [r for r in binder.closes if r.arg.kind is AxisKind.ORDERED]
    return sum(terms, UOp.const(0)) > 0


def _update(binder: UOp, current: UOp, operands: Sequence[UOp], is_begun: UOp) -> UOp:
    if binder.op is Ops.STAGE:
        position, value = operands
        if binder.tag == ATOMIC:
            return loops.atomic(current, position, value, binder.arg)[0]
        if binder.arg is not None:
            old = loops.load(current, position, is_begun)
            if binder.arg is not Ops.ADD:
                old = is_begun.where(old, tensors.identity_of(binder.arg, value.dtype))
            value = value.apply(binder.arg, old, value)
        return loops.store(current, position, value)
    (value,) = operands
    if binder.arg.fused and value.op is Ops.MUL:
        return current.apply(Ops.MULADD, *value.src, current)
    return current.apply(binder.arg.op, current, value)


class _Body:
    """Copies what depends on a nest's old ranges onto its new ones.

    The same body may be in several nests, so the loops and allocations inside it are renewed too.
    """

    def __init__(
        self, values: dict[UOp, UOp], versions: dict[UOp, UOp], innermost: UOp | None, slots: int
    ) -> None:
        self.done, self.inside = dict(values), set(values)
        self.versions, self.innermost, self.slots = versions, innermost, slots
        self.scans: dict[UOp, UOp] = {}
        """The carry of each running reduction, and its update."""

    def _enter(self, node: UOp) -> bool:
        if node in self.done or self.inside.isdisjoint(node.scopes):
            return False
        self.inside.update(node.closes)
        return True

    def copy(self, root: UOp) -> UOp:
        for node in root.toposort(self._enter):
            src = [self.done.get(source, source) for source in node.src]
            if node.op is Ops.LOAD:
                src[0] = self.versions.get(src[0], src[0])
            elif node.op is Ops.ALLOC:  # A merged parallel range is an expression of its loop.
                src[1:] = sorted_scopes(src[1:])
            new = fresh(node, src) if node.op in (Ops.RANGE, Ops.ALLOC) else node.replace(src=src)
            self.done[node] = self._scan(new) if node.op is Ops.SCAN else new
        return self.done.get(root, root)

    def _scan(self, node: UOp) -> UOp:
        if node.src[1] is not self.innermost:
            return node
        start = tensors.identity_of(node.arg.op, node.dtype)
        if node.dtype.is_float and node.arg.op is Ops.ADD:
            start = -0.0  # The first sum is then the first element, even if that is -0.0.
        initial = UOp.const(start, node.dtype)
        running = loops.carry(node.src[1], initial, self.slots + len(self.scans))
        self.scans[running] = running.apply(node.arg.op, running, node.src[0])
        return self.scans[running]
