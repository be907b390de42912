"""The body of a loop: its nodes, where each one runs, and what the loop carries.

A `Body` exists only for a loop whose iterations can run in lockstep.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from uop.ir.args import AxisKind
from uop.ir.loops import TRUE, Branch, Loop, memory_of, previous_version
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops

_UNSUPPORTED_OPS = frozenset({Ops.ASSERT, Ops.BARRIER, Ops.CUSTOM, Ops.MMA})
_THREADED = frozenset({AxisKind.PARALLEL, AxisKind.GROUP, AxisKind.THREAD})


class LockstepError(Exception):
    """The iterations of a loop cannot run in lockstep, so it stays as it is."""


class Accumulation(NamedTuple):
    """A carried reduction: `op(carry, operand)`, or `MULADD(*operands, carry)`."""

    update: UOp
    operands: tuple[UOp, ...]


class Body:
    """All that must be copied to run one iteration of a `FOR` somewhere else.

    That is what depends on the range, and also what depends only on the scopes of inner control
    flow, since a copy of that needs new scopes.
    """

    def __init__(self, node: UOp) -> None:
        self.node = node
        self.loop = Loop.of(node)
        self.range = self.loop.scope
        self.size = self.range.src[0]
        self.closer = {self.range: node}
        """For the range and each inner scope, the node that closes it."""
        nodes = node.toposort(self._enter)[:-1]
        self.accumulations = _find_accumulations(self.loop, nodes)
        """By slot. Every other slot is a version, or is never changed."""
        own = {self.range, *self.loop.carries, *(a.update for a in self.accumulations.values())}
        self.nodes = [node for node in nodes if node not in own]
        """In the order of a depth-first traversal, without the range, carries and accumulations."""
        self.parent: dict[UOp, UOp] = {}
        self._depth = {self.range: 0}
        self.home: dict[UOp, UOp] = {}
        """The scope that each node runs in."""
        self._place(nodes)
        self._memories: dict[UOp, UOp] = {}
        self._check()

    def depth(self, node: UOp) -> int:
        """How many inner scopes are around a node; -1 for one outside the loop."""
        home = self.home.get(node)
        return -1 if home is None else self._depth[home]

    def memory(self, version: UOp) -> UOp:
        """The `PARAM` or `ALLOC` of a version."""
        if version not in self._memories:
            self._memories[version] = memory_of(version)
        return self._memories[version]

    def owns(self, version: UOp) -> bool:
        """Whether the memory lives for at most one iteration."""
        return self.memory(version) in self.home

    def _enter(self, node: UOp) -> bool:
        if node is not self.node and self.closer.keys().isdisjoint(node.scopes):
            return False
        if node.op in Group.CONTROL:
            self.closer.update(dict.fromkeys(node.closes, node))
        return True

    def _place(self, nodes: list[UOp]) -> None:
        depth = self._depth
        has_branches = any(closer.op is Ops.IF for closer in self.closer.values())
        innermost: dict[frozenset[UOp], UOp] = {}
        needed_in = dict.fromkeys(self.loop.updates, self.range)
        for node in reversed(nodes):
            home = innermost.get(node.scopes)
            if home is None:
                home = max(depth.keys() & node.scopes, key=depth.__getitem__)
                innermost[node.scopes] = home
            if has_branches and node.op not in Group.SCOPE and not node.dtype.is_memory:
                home = self._sink(home, needed_in[node])
            self.home[node] = home
            if node.op in Group.CONTROL:
                for scope in node.closes:
                    self.parent[scope], depth[scope] = home, depth[home] + 1
            if has_branches:
                for source, scope in _uses(node, home):
                    needed_in[source] = self._common(needed_in.get(source, scope), scope)

    def _sink(self, home: UOp, needed_in: UOp) -> UOp:
        """A pure node moves towards its users, into the sides of branches but into no loop."""
        deepest = scope = needed_in
        while self._depth[scope] > self._depth[home]:
            if self.closer[scope].op is not Ops.IF:
                deepest = self.parent[scope]
            scope = self.parent[scope]
        return deepest if scope is home else home

    def _common(self, a: UOp, b: UOp) -> UOp:
        while a is not b:
            if self._depth[a] < self._depth[b]:
                a, b = b, a
            a = self.parent[a]
        return a

    def _check(self) -> None:
        if self.loop.running is not TRUE:
            raise LockstepError("the loop may end early")
        carried = {self.memory(carry) for carry in self.loop.carries if carry.dtype.is_memory}
        for node in self.nodes:
            op = node.op
            if op in _UNSUPPORTED_OPS or (op is Ops.RANGE and node.arg.kind in _THREADED):
                raise LockstepError(f"the body holds a {op.name}")
            if op is Ops.RESULT and node.src[0].op is Ops.ATOMIC and node.arg == 1:
                raise LockstepError("the result of an atomic is used")
            if not node.dtype.is_memory:
                continue
            earlier = previous_version(node)
            self._memories[node] = node if earlier is None else self.memory(earlier)
            if op is Ops.STORE and not self.owns(node) and self.memory(node) not in carried:
                raise LockstepError("the iterations share scratch memory")


def _uses(node: UOp, home: UOp) -> Iterable[tuple[UOp, UOp]]:
    """Each source, with the scope in which this node needs it."""
    if node.op is Ops.IF:
        branch = Branch.of(node)
        yes = [(value, branch.yes_scope) for value in branch.yes]
        no = [(value, branch.no_scope) for value in branch.no]
        return [(branch.condition, home), *yes, *no]
    scope = node.src[0] if node.op in Group.LOOP else home
    return [(source, scope) for source in node.src]


def _find_accumulations(loop: Loop, nodes: list[UOp]) -> dict[int, Accumulation]:
    found: dict[int, Accumulation] = {}
    if all(carry.dtype.is_memory for carry in loop.carries):
        return found
    uses = Counter([source for node in nodes for source in node.src])
    uses.update(loop.updates)
    for slot, (carry, update) in enumerate(zip(loop.carries, loop.updates, strict=True)):
        if carry.dtype.is_memory or update is carry:
            continue
        combines = update.op in Group.REDUCTION and carry in update.src
        fuses = update.op is Ops.MULADD and update.src[2] is carry
        if not (combines or fuses) or uses[carry] != 1 or uses[update] != 1:
            raise LockstepError("a carried value is no reduction")
        found[slot] = Accumulation(update, tuple(x for x in update.src if x is not carry))
    return found
