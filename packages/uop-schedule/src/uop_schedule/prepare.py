"""Reduces a tensor graph to the ops that fusion has to understand.

Afterwards no hint, shard or whole overwrite is left, nothing that has elements reads a tensor that
has none, and sizes are in canonical form, so that simplifying an index never changes a range.
`CONTIGUOUS` stays only where it means a copy.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from uop.ir import Group, Ops, UOp, tensors, transform
from uop.ir.algebra import simplify
from uop.ir.tensors import unshaped

UPDATED = Group.UPDATE | {Ops.RESULT}
IN_MEMORY = UPDATED | {Ops.BUFFER}
"""Ops whose result is a whole buffer, whatever the scheduler chooses."""


@dataclass
class Prepared:
    outputs: tuple[UOp, ...] = ()
    stored: set[UOp] = field(default_factory=set)
    """Values that must be given memory."""
    fused: set[UOp] = field(default_factory=set)
    """Values that the user would rather recompute than store."""
    apart: set[UOp] = field(default_factory=set)
    """Stored values that must be whole in memory before any of their readers starts."""
    replaces: dict[UOp, UOp] = field(default_factory=dict)
    """For a value that overwrites a whole input, that input: it may take over its memory."""


def base_of(update: UOp) -> UOp | None:
    """The value whose contents a partial update starts from."""
    if update.op is Ops.RESULT:
        return unshaped(update.src[0].src[int(update.arg)])
    return unshaped(update.src[0]) if update.op in Group.UPDATE else None


def readers_between_updates(nodes: Sequence[UOp], stored: Collection[UOp]) -> set[UOp]:
    """The values that are computed from a version which one update makes and the next replaces.

    A nest that read two such versions would keep the update between them from running in place.
    """
    passing = {base for base in map(base_of, nodes) if base is not None and base.op in UPDATED}
    readers: set[UOp] = set()
    for node in nodes if passing else ():
        if node.op in UPDATED or node.op is Ops.CALL:
            continue
        if any(x in passing or (x in readers and x not in stored) for x in node.src):
            readers.add(node)
    return readers


def is_empty(node: UOp) -> bool:
    return 0 in node.shape


def prepare(graph: UOp) -> Prepared:
    prepared = Prepared()

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op in Group.HINT or node.op is Ops.SHARD:
            if node.op is Ops.CONTIGUOUS:
                prepared.stored.add(unshaped(src[0]))
                prepared.apart.add(unshaped(src[0]))
            elif node.op is Ops.FUSE:
                prepared.fused.add(src[0])
            return src[0]
        if node.op is Ops.ALL_REDUCE:
            return functools.reduce(lambda a, b: a.apply(node.arg, a, b), src)
        if node.op is Ops.ASSIGN and _is_whole(src[0], src[1]):
            value = tensors.expand(src[2], src[1].shape)
            base = unshaped(src[0])
            base = prepared.replaces.get(base, base)
            if base.op is Ops.BUFFER:
                prepared.replaces[unshaped(value)] = base
            return tensors.reshape(value, node.shape)
        return _without_empty_source(node, src)

    # The caller's inputs are its own, so one that is also an output is copied.
    results = [unshaped(output) for output in transform(_with_simple_sizes(graph), rebuild).src]
    prepared.outputs = tuple(_copy(x, prepared) if x.op is Ops.BUFFER else x for x in results)
    prepared.stored.update(prepared.outputs)
    return prepared


def _with_simple_sizes(graph: UOp) -> UOp:
    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op not in Group.MOVEMENT and node.op not in (Ops.BUFFER, Ops.IOTA):
            return None
        data = src[:1] if node.op in Group.MOVEMENT else ()
        sizes = [x if x.op is Ops.CONST else simplify(x) for x in src[len(data) :]]
        return node.replace(src=(*data, *sizes))

    return transform(graph, rebuild)


def _copy(source: UOp, prepared: Prepared) -> UOp:
    copy = UOp(Ops.CONTIGUOUS, source.dtype, (source,))
    if source in prepared.replaces:
        prepared.replaces[copy] = prepared.replaces.pop(source)
    return copy


def _is_whole(base: UOp, positions: UOp) -> bool:
    positions = unshaped(positions)
    return positions.op is Ops.IOTA and positions.shape == base.shape


def _without_empty_source(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
    if node.op in Group.UPDATE and is_empty(src[1]):
        return src[0]
    if node.op in (Ops.REDUCE, Ops.PAD, Ops.GATHER) and is_empty(src[0]):
        value = tensors.identity_of(node.arg.op, node.dtype) if node.op is Ops.REDUCE else 0
        return tensors.expand(UOp.const(value, node.dtype), node.shape)
    return None
