"""The loop level's rules for memory, which let every version of a memory live in one place.

A version is replaced by a write, by a loop that carries it, and by a scope or a kernel that yields
it. A version behind an `AFTER` is still that version.
"""

from __future__ import annotations

import graphlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from uop.ir.loops import Branch, Loop, memories_of, versions_read
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.spec.forms import Findings, show


class _Writer(NamedTuple):
    node: UOp
    scopes: frozenset[UOp]
    """Where it replaces the version."""


def yields_keep_their_memory(nodes: Sequence[UOp]) -> Findings:
    memories = memories_of(nodes)
    for node in nodes:
        if node.op in Group.CONTROL:
            parts = Branch.of(node) if node.op is Ops.IF else Loop.of(node)
            for slot, (a, b) in enumerate(zip(parts[-2], parts[-1], strict=True)):
                if a in memories and memories[a] is not memories[b]:
                    found = f"{show(memories[a])} and {show(memories[b])}"
                    yield node, f"slot {slot} must hold versions of one memory, but has {found}"


def versions_form_chains(nodes: Sequence[UOp]) -> Findings:
    """A version has one writer on any path, and its loads can all run before that writer."""
    other_side: dict[UOp, UOp] = {}
    for node in nodes:
        if node.op is Ops.IF:
            other_side |= {node.src[1]: node.src[2], node.src[2]: node.src[1]}

    def exclusive(a: frozenset[UOp], b: frozenset[UOp]) -> bool:
        return any(other_side.get(scope) in b for scope in a)

    plain: dict[UOp, UOp] = {}
    writers: dict[UOp, list[_Writer]] = defaultdict(list)
    loads: dict[UOp, list[UOp]] = defaultdict(list)
    for node in nodes:
        if node.dtype.is_memory:
            plain[node] = plain[node.src[0]] if node.op is Ops.AFTER else node
        for source in versions_read(node):
            loads[plain[source]].append(node)
        for replaced, scopes in _replaced_by(node):
            version = plain[replaced]
            for scope in scopes - version.scopes:
                if scope not in other_side and _overwrites(node):
                    yield node, f"it writes {show(version)} in a loop that does not carry it"
            for other in writers[version]:
                if not exclusive(scopes, other.scopes):
                    found = f"{show(version)} is also replaced by {show(other.node)}"
                    yield node, f"a version has one writer on any path, but {found}"
            writers[version].append(_Writer(node, scopes))

    # A loop that carries a version has replaced it as soon as its scope is entered.
    waits: dict[UOp, list[UOp]] = defaultdict(list)
    for version, readers in loads.items():
        for writer, scopes in writers.get(version, ()):
            if _overwrites(writer):
                start = writer.src[0] if writer.op is Ops.CARRY else writer
                waits[start] += [load for load in readers if not exclusive(scopes, load.scopes)]
    yield from _late_loads(nodes, waits)


def _overwrites(node: UOp) -> bool:
    return node.op in Group.WRITE or node.op is Ops.CARRY


def _replaced_by(node: UOp) -> Iterator[tuple[UOp, frozenset[UOp]]]:
    """The versions that a node replaces, each with the scopes in which it does."""
    groups: list[tuple[Sequence[UOp], frozenset[UOp]]] = []
    if node.op in Group.WRITE:
        groups = [(node.src[:1], node.scopes)]
    elif node.op is Ops.CARRY:
        groups = [(node.src[1:], node.scopes - {node.src[0]})]
    elif node.op in Group.LOOP:
        groups = [(Loop.of(node).updates, node.scopes | {node.src[0]})]
    elif node.op is Ops.IF:
        _, yes_scope, no_scope, yes, no = Branch.of(node)
        groups = [(yes, node.scopes | {yes_scope}), (no, node.scopes | {no_scope})]
    elif node.op is Ops.SINK:
        groups = [(node.src, node.scopes)]
    for sources, scopes in groups:
        yield from ((source, scopes) for source in sources if source.dtype.is_memory)


def _late_loads(nodes: Sequence[UOp], waits: dict[UOp, list[UOp]]) -> Findings:
    if not any(waits.values()):
        return
    graph = {node: (*node.src, *waits.get(node, ())) for node in nodes}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        for load, writer in itertools.pairwise(error.args[1]):
            if load in waits.get(writer, ()):
                replacement = f"{show(writer)} replaces the version that it reads"
                yield load, f"it must run before {replacement}, but can only run after"
