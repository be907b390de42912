"""Completes chains of versions, so that memory which was private can become a kernel's argument.

What is written to an argument must come out of every loop and branch around the write.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from uop.ir import Group, Ops, UOp, loops, transform
from uop.ir.loops import Branch, Loop
from uop_codegen.memory import ACCESSES


class Move(NamedTuple):
    """A new home for an `ALLOC` that lists all the scopes around it, outermost first."""

    memory: UOp
    place: Callable[[UOp, Sequence[UOp]], UOp]
    """The new position, from the old one and those scopes."""


def versions_made(node: UOp) -> list[UOp]:
    """The versions that a write, a loop or a branch gives."""
    if node.op is Ops.ATOMIC:
        return [UOp(Ops.RESULT, node.src[0].dtype, (node,), 0)]
    if node.op in Group.CONTROL:
        return [result for result in loops.results(node) if result.dtype.is_memory]
    return [node] if node.op in Group.WRITE else []


def complete_chains(kernel: UOp, moves: Mapping[UOp, Move] | None = None) -> UOp:
    """Each branch yields all that it writes, and the kernel also yields each moved memory."""
    chains = _Chains(kernel, moves or {})
    new = transform(kernel, chains.rebuild)
    last = chains.last[None]
    return new.replace(src=[*new.src, *[last[memory] for memory in moves or () if memory in last]])


class _Chains:
    """Memories are named by their nodes in the old graph, and scopes by theirs in the new."""

    def __init__(self, kernel: UOp, moves: Mapping[UOp, Move]) -> None:
        nodes = kernel.toposort()
        self._moves, self._memories = moves, loops.memories_of(nodes)
        self._slots = {x.src[0]: len(Loop.of(x).carries) for x in nodes if x.op in Group.LOOP}
        self._paths: dict[UOp, Sequence[UOp]] = {}
        self._added: dict[UOp, dict[UOp, UOp]] = defaultdict(dict)
        """The carries that each loop gains."""
        self.last: dict[UOp | None, dict[UOp, UOp]] = defaultdict(dict)
        """The latest version of each memory that is written in a scope, or anywhere."""

    def rebuild(self, node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node in self._moves:
            return self._enter(node, src[1:])
        if node.op in ACCESSES and (memory := self._memories[node.src[0]]) in self._moves:
            src = (src[0], self._moves[memory].place(src[1], self._paths[memory]), *src[2:])
        new = node.replace(src=src)
        if node.op is Ops.IF:
            new, written = self._branch(node, new)
        elif node.op in Group.LOOP:
            new, written = self._loop(node, new)
        else:
            written = [self._memories[node.src[0]]] if node.op in Group.WRITE else []
        for memory, version in zip(written, versions_made(new), strict=True):
            for scope in (None, *new.scopes):
                self.last[scope][memory] = version
        return new

    def _enter(self, memory: UOp, path: Sequence[UOp]) -> UOp:
        version, self._paths[memory] = self._moves[memory].memory, path
        for old, scope in zip(memory.src[1:], path, strict=True):
            if old in self._slots:
                added = self._added[scope]
                version = added[memory] = loops.carry(scope, version, self._slots[old] + len(added))
            else:
                version = loops.after(version, scope)
        return version

    def _loop(self, old: UOp, new: UOp) -> tuple[UOp, list[UOp]]:
        scope, running, carries, updates = Loop.of(new)
        added = self._added[scope]
        carries += tuple(added.values())
        updates += tuple(self.last[scope].get(memory, carry) for memory, carry in added.items())
        written = [self._memories[x] for x in Loop.of(old).carries if x.dtype.is_memory]
        return new.replace(src=(scope, running, *carries, *updates)), [*written, *added]

    def _branch(self, old: UOp, new: UOp) -> tuple[UOp, list[UOp]]:
        condition, yes_scope, no_scope, yes, no = Branch.of(new)
        written = [self._memories[x] for x in Branch.of(old).yes if x.dtype.is_memory]
        in_yes, in_no = self.last[yes_scope], self.last[no_scope]
        for memory, version in (in_yes | in_no).items():
            is_private = memory not in self._moves and not memory.scopes <= old.scopes
            if memory not in written and not is_private:
                before = _outside(version, new)
                yes, no = (*yes, in_yes.get(memory, before)), (*no, in_no.get(memory, before))
                written.append(memory)
        return new.replace(src=(condition, yes_scope, no_scope, *yes, *no)), written


def _outside(version: UOp, branch: UOp) -> UOp:
    """The version from which a side started."""
    while not version.scopes <= branch.scopes:
        earlier = loops.previous_version(version)
        assert earlier is not None
        version = earlier
    return version
