"""Turns a draft into a valid kernel that holds only what its results need.

A derived kernel is first built with every value, tape and argument that it could need. What it
does need is then a matter of reachability, down to single slots of loops and branches.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from uop.ir import Group, Ops, Signature, UOp, loops
from uop.ir.loops import Branch, Loop
from uop.ir.spec.kernels import memories_of


class Role(Enum):
    INPUT = auto()
    """What the original kernel was given in the slot. A replay may overwrite it."""
    RESULT = auto()
    """What the original kernel left in the slot."""
    COTANGENT = auto()
    """That of the slot's result on entry, and that of its input at the end."""
    POSITIONS = auto()
    """Where the original kernel writes to the slot."""
    OVERWRITTEN = auto()
    """What those positions held."""
    TRIPS = auto()
    """The most trips of the loop with this number."""


class Argument(NamedTuple):
    role: Role
    slot: int


class Derived(NamedTuple):
    """A kernel whose scalars are among those of the original, but for counts of trips."""

    kernel: UOp
    arguments: tuple[Argument, ...]
    writes: tuple[int, ...]


def finish(
    name: str, arguments: Mapping[UOp, Argument], versions: Mapping[UOp, UOp], wanted: Iterable[UOp]
) -> Derived:
    """The kernel that leaves the `wanted` parameters at their last `versions`."""
    nodes = UOp.sink(*versions.values()).toposort()[:-1]
    memories, liveness = memories_of(nodes), _Liveness(nodes)
    written: list[UOp] = []
    found = [param for param in wanted if versions[param] is not param]
    while found:  # A parameter that is written at all must be among the results.
        written += found
        liveness.reach([versions[param] for param in found])
        targets = (memories[n.src[0]] for n in nodes if n.op in Group.WRITE and n in liveness.live)
        found = [m for m in dict.fromkeys(targets) if m.op is Ops.PARAM and m not in written]

    live = [node for node in nodes if node in liveness.live]
    params = [node for node in live if node.op is Ops.PARAM]
    scalars = tuple(dict.fromkeys(node.arg.name for node in live if node.op is Ops.VARIABLE))
    done: dict[UOp, UOp] = {}
    for node in live:
        is_param = node.op is Ops.PARAM
        done[node] = node.replace(arg=params.index(node)) if is_param else liveness.kept(node, done)
    results = [done[versions[param]] for param in written]
    kernel = loops.renumber(UOp.sink(*results, arg=Signature(name, len(params), scalars)))
    roles = tuple(arguments[param] for param in params)
    return Derived(kernel, roles, tuple(sorted(map(params.index, written))))


class _Liveness:
    def __init__(self, nodes: Sequence[UOp]) -> None:
        self.live: set[UOp] = set()
        self._slots: dict[UOp, set[int]] = {n: set() for n in nodes if n.op in Group.CONTROL}
        self._places = {
            carry: (node, slot)
            for node in nodes
            if node.op in Group.LOOP
            for slot, carry in enumerate(Loop.of(node).carries)
        }

    def reach(self, pending: list[UOp]) -> None:
        while pending:
            node = pending.pop()
            if node not in self.live:
                self.live.add(node)
                pending += self._needs(node)

    def _needs(self, node: UOp) -> Sequence[UOp]:
        if node.op in Group.CONTROL:
            return node.src[: 3 if node.op is Ops.IF else 2]
        if node in self._places:
            loop, slot = self._places[node]
            self._slots[loop].add(slot)
            return (*node.src, Loop.of(loop).updates[slot])
        if node.op is not Ops.RESULT or (maker := node.src[0]).op is Ops.ATOMIC:
            return node.src
        if maker.op in Group.LOOP:
            return maker, Loop.of(maker).carries[node.arg]
        self._slots[maker].add(node.arg)
        return maker, Branch.of(maker).yes[node.arg], Branch.of(maker).no[node.arg]

    def kept(self, node: UOp, done: Mapping[UOp, UOp]) -> UOp:
        """A live node, on the sources in `done`, with no dead slot."""
        if node.op in Group.CONTROL:
            parts = Branch.of(node) if node.op is Ops.IF else Loop.of(node)
            slots = sorted(self._slots[node])
            src = [*node.src[: len(parts) - 2]]
            src += [values[slot] for values in (parts[-2], parts[-1]) for slot in slots]
            return node.replace(src=[done[source] for source in src])
        src = [done[source] for source in node.src]
        if node.op is Ops.CARRY:
            if node not in self._places:
                return loops.after(src[1], src[0])
            return node.replace(src=src, arg=self._new_slot(*self._places[node]))
        if node.op is Ops.RESULT and node.src[0].op in Group.CONTROL:
            return node.replace(src=src, arg=self._new_slot(node.src[0], node.arg))
        return node.replace(src=src)

    def _new_slot(self, maker: UOp, slot: int) -> int:
        return sum(other < slot for other in self._slots[maker])
