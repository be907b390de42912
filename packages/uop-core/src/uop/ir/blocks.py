"""A loop-level graph as a tree of blocks, whose statements can run from top to bottom.

Every node appears once, after its sources, and every load comes before whatever replaces its
version. A node sits in the innermost scope that it depends on. One that touches no memory then
sinks into a side of an `IF` if nothing else uses it, but never into a loop. The time taken is
linear in the graph, for a given depth of nesting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from uop.errors import CompileError
from uop.ir.loops import Branch, Loop, versions_read
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops


class Statement(NamedTuple):
    node: UOp
    blocks: tuple[Block, ...] = ()
    """The body of a loop, or the two sides of an `IF`."""


class Block:
    """The statements of one scope, in order. They include its `RANGE` or `SCOPE`, and carries."""

    __slots__ = ("depth", "is_side", "owner", "parent", "statements")

    def __init__(self, owner: UOp | None = None, parent: Block | None = None) -> None:
        self.owner = owner
        """The `FOR`, `WHILE` or `IF` that runs this block. The kernel's own block has none."""
        self.parent: Block = parent or self
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_side = owner is not None and owner.op is Ops.IF
        self.statements: list[Statement] = []

    def walk(self) -> Iterator[Statement]:
        """Every statement at any depth, each before those of its own blocks."""
        stack = self.statements[::-1]
        while stack:
            statement = stack.pop()
            yield statement
            for block in reversed(statement.blocks):
                stack.extend(reversed(block.statements))


def blocks_of(
    kernel: UOp, arrange: Callable[[UOp, Sequence[UOp]], Sequence[UOp]] | None = None
) -> Block:
    """The kernel's outermost block, whose last statement is the `SINK`.

    The order is depth first from the results, so that a value is made just before it is needed.
    `arrange(node, prerequisites)` may reorder those, and put first any node that they depend on.
    """
    nodes = kernel.toposort()
    placement = _Placement(nodes)
    readers = _readers_before_writers(nodes, placement)

    def prerequisites(node: UOp) -> Iterator[UOp]:
        needed: Sequence[UOp] = node.src
        if node in readers:
            needed = (*needed, *readers[node])
        return iter(arrange(node, needed) if arrange else needed)

    # One order for the whole graph serves each block, since a control node follows its contents.
    emitted = {kernel: False}
    stack = [(kernel, prerequisites(kernel))]
    while stack:
        node, pending = stack[-1]
        for needed in pending:
            state = emitted.get(needed)
            if state is None:
                emitted[needed] = False
                stack.append((needed, prerequisites(needed)))
                break
            if not state:
                raise CompileError(
                    "a load depends on the write that replaces its version, so no order is legal"
                )
        else:
            stack.pop()
            emitted[node] = True
            blocks = tuple([placement.blocks[scope] for scope in node.closes])
            placement.homes[node].statements.append(Statement(node, blocks))
    return placement.root


class _Placement:
    """The block of each scope, and the block that each node is in."""

    def __init__(self, nodes: Sequence[UOp]) -> None:
        self.root = Block()
        self.blocks: dict[UOp, Block] = {}
        self.homes: dict[UOp, Block] = {}
        pinned = touching_memory(nodes)
        # The innermost block around all of a node's uses. Users come first, so it is complete.
        around_uses = {nodes[-1]: self.root}
        for node in reversed(nodes):
            home = self._innermost_scope(node)
            if node not in pinned and node.op not in Group.SCOPE and node.op is not Ops.CARRY:
                home = _sink(home, around_uses[node])
            self.homes[node] = home
            for scope in node.closes:
                self.blocks[scope] = Block(node, home)
            for source, block in self._uses(node, home):
                known = around_uses.get(source, block)
                around_uses[source] = block if known is block else _shared_block(known, block)

    def _innermost_scope(self, node: UOp) -> Block:
        home = self.root
        for scope in node.scopes:
            block = self.blocks.get(scope)
            if block is None:
                raise CompileError(f"a {node.op.name} node is in a scope that nothing closes")
            if block.depth > home.depth:
                home = block
        return home

    def _uses(self, node: UOp, home: Block) -> list[tuple[UOp, Block]]:
        """Each source, with the block in which its value is needed."""
        if node.op is Ops.IF:
            branch = Branch.of(node)
            yes, no = self.blocks[branch.yes_scope], self.blocks[branch.no_scope]
            return [
                (branch.condition, home),
                *[(source, yes) for source in (branch.yes_scope, *branch.yes)],
                *[(source, no) for source in (branch.no_scope, *branch.no)],
            ]
        return [(source, home) for source in node.src]


def touching_memory(nodes: Sequence[UOp]) -> set[UOp]:
    """Versions, their users, and control flow around those. Each runs whenever its scope does."""
    found = set()
    impure_scopes: set[UOp] = set()
    for node in nodes:
        if (
            node.dtype.is_memory
            or any(source.dtype.is_memory for source in node.src)
            or not impure_scopes.isdisjoint(node.closes)
        ):
            found.add(node)
            impure_scopes |= node.scopes
    return found


def _sink(home: Block, around_uses: Block) -> Block:
    """The deepest block on the way from `home` to the uses that no further loop encloses."""
    deepest = block = around_uses
    while block.depth > home.depth:
        if not block.is_side:
            deepest = block.parent
        block = block.parent
    return deepest if block is home else home


def _shared_block(a: Block, b: Block) -> Block:
    while a is not b:
        if a.depth < b.depth:
            a, b = b, a
        a = a.parent
    return a


def _readers_before_writers(nodes: Sequence[UOp], placement: _Placement) -> dict[UOp, list[UOp]]:
    """For each writer, the loads of the version that it replaces, or the control around them."""
    same_as: dict[UOp, UOp] = {}  # Versions that only rename an earlier one.
    loads: dict[UOp, list[UOp]] = {}
    writes: list[tuple[UOp, UOp]] = []
    for node in nodes:
        op = node.op
        for source in versions_read(node):
            loads.setdefault(same_as.get(source, source), []).append(node)
        if op in Group.WRITE:
            writes.append((node, node.src[0]))
        elif op in Group.LOOP:
            writes += [(node, x.src[1]) for x in Loop.of(node).carries if x.dtype.is_memory]
        elif op is Ops.AFTER:
            same_as[node] = same_as.get(node.src[0], node.src[0])
        elif op is Ops.RESULT and node.dtype.is_memory and node.src[0].op is Ops.IF:
            branch = Branch.of(node.src[0])
            yes, no = branch.yes[node.arg], branch.no[node.arg]
            if same_as.get(yes, yes) is same_as.get(no, no):
                same_as[node] = same_as.get(yes, yes)

    readers: dict[UOp, list[UOp]] = {}
    for writer, version in writes:
        for load in loads.get(same_as.get(version, version), ()):
            earlier, later = _lift_to_one_block(load, writer, placement.homes)
            # They meet in one `IF` when they are on its two sides, of which only one runs.
            if earlier is not later:
                readers.setdefault(writer, []).append(earlier)
    return readers


def _lift_to_one_block(a: UOp, b: UOp, homes: dict[UOp, Block]) -> tuple[UOp, UOp]:
    """The statements of the innermost shared block that are, or contain, `a` and `b`."""
    while homes[a] is not homes[b]:
        lift_a = homes[a].depth >= homes[b].depth
        owner = homes[a if lift_a else b].owner
        assert owner is not None
        a, b = (owner, b) if lift_a else (a, owner)
    return a, b
