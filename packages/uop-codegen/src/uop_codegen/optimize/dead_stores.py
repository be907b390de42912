"""Finds the stores that nothing can read.

A store is dead if every path overwrites its element before any load may read it, or if it writes an
element of a local that no load anywhere may read. A failed check leaves memory unspecified, so a
check between two stores does not keep the first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from uop.ir import Ops, UOp
from uop.ir.loops import TRUE, Branch, plain, results
from uop_codegen.optimize.contents import MAX_ELEMENTS
from uop_codegen.optimize.scalars import Scalars, may_overlap

Addresses = frozenset[UOp]
_NONE: Addresses = frozenset()


def find_dead_stores(
    nodes: Sequence[UOp], memories: Mapping[UOp, UOp], scalars: Scalars
) -> set[UOp]:
    return {*_overwritten(nodes, scalars), *_never_read(nodes, memories, scalars)}


def _overwritten(nodes: Sequence[UOp], scalars: Scalars) -> Iterator[UOp]:
    doomed: dict[UOp, Addresses] = {}
    """For a version, the addresses that all of its successors overwrite unread."""
    read: dict[UOp, list[UOp]] = defaultdict(list)

    def pass_back(version: UOp, addresses: Addresses) -> None:
        version = plain(version)
        doomed[version] = doomed.get(version, addresses) & addresses

    def unread(version: UOp) -> Addresses:
        loads = read.get(version, ())
        candidates = doomed.get(version, _NONE)
        return frozenset(a for a in candidates if not any(may_overlap(a, b) for b in loads))

    # Users come first, so a version has heard from all of its own before it is reached.
    for node in reversed(nodes):
        if node.op is Ops.LOAD:
            read[plain(node.src[0])].append(scalars.address(node.src[1]))
        elif node.op is Ops.STORE:
            later, address = unread(node), scalars.address(node.src[1])
            if address in later:
                yield node
            elif node.src[3] is TRUE and len(later) < MAX_ELEMENTS:
                later |= {address}
            pass_back(node.src[0], later)
        elif node.op is Ops.IF:
            branch = Branch.of(node)
            for result, yes, no in zip(results(node), branch.yes, branch.no, strict=True):
                if result.dtype.is_memory:
                    pass_back(yes, later := unread(result))
                    pass_back(no, later)
        else:
            # A version that is waited for is as good as read.
            for source in node.src[1:] if node.op is Ops.AFTER else node.src:
                if source.dtype.is_memory:
                    pass_back(source, _NONE)


def _never_read(
    nodes: Sequence[UOp], memories: Mapping[UOp, UOp], scalars: Scalars
) -> Iterator[UOp]:
    """Only bounds decide here, since a load may be in another iteration than the store."""
    spans: dict[UOp, set[tuple[int, int]]] = defaultdict(set)
    for node in nodes:
        if node.op is Ops.LOAD or node.op is Ops.ATOMIC:
            spans[memories[node.src[0]]].add(scalars.address(node.src[1]).bounds)
    for node in nodes:
        if node.op is Ops.STORE and memories[node].op is Ops.ALLOC:
            loads = spans[memories[node]]
            low, high = scalars.address(node.src[1]).bounds
            if len(loads) <= MAX_ELEMENTS and all(high < a or b < low for a, b in loads):
                yield node
