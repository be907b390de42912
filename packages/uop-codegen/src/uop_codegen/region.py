"""The inside of a loop: its nodes, and the scope in which each one runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from uop.ir.loops import Branch, Loop, memory_of, previous_version
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops


class Region:
    """All that must be copied to run one iteration of a `FOR` somewhere else.

    That is what depends on the range, and also what depends only on the scopes of inner control
    flow, since a copy of that needs new scopes.
    """

    def __init__(self, node: UOp) -> None:
        self.node = node
        self.loop = Loop.of(node)
        self.range = self.loop.scope
        self.size = self.range.src[0]
        self.initial = tuple(carried.src[1] for carried in self.loop.carries)
        self.closer = {self.range: node}
        """For the range and each inner scope, the node that closes it."""
        nodes = node.toposort(self._enter)[:-1]
        own = {self.range, *self.loop.carries}
        self.nodes = [node for node in nodes if node not in own]
        """In the order of a depth-first traversal, without the range and the carries."""
        self.parent: dict[UOp, UOp] = {}
        self._depth = {self.range: 0}
        self.home: dict[UOp, UOp] = {}
        """The scope that each node runs in."""
        self._place(nodes)
        self._memories: dict[UOp, UOp] = {}
        for version in nodes:
            if version.dtype.is_memory:
                earlier = previous_version(version)
                self._memories[version] = version if earlier is None else self.memory(earlier)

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

    def scopes_around(self, node: UOp) -> Iterator[UOp]:
        """The inner scopes that a node is in, from the inside out."""
        scope = self.home[node]
        while scope is not self.range:
            yield scope
            scope = self.parent[scope]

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
        needed_in = dict.fromkeys(self.node.src, self.range)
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


def _uses(node: UOp, home: UOp) -> Iterable[tuple[UOp, UOp]]:
    """Each source, with the scope in which this node needs it."""
    if node.op is Ops.IF:
        branch = Branch.of(node)
        yes = [(value, branch.yes_scope) for value in branch.yes]
        no = [(value, branch.no_scope) for value in branch.no]
        return [(branch.condition, home), *yes, *no]
    scope = node.src[0] if node.op in Group.LOOP else home
    return [(source, scope) for source in node.src]
