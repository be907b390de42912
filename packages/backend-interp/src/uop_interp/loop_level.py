"""Runs a loop-level graph on demand, so that no answer depends on an order of instructions.

A node is computed when something first needs it, and again only after its innermost scope has been
entered anew. A scope needs all that touches memory in it, as on a device, so an access that has
slipped out of its guard is caught. For speed, the unit of demand is a block: nodes of one scope
that are always needed together. Blocks wait for each other on a stack, so nothing recurses.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from uop.ir import Group, Ops, UOp
from uop.ir.blocks import touching_memory
from uop.ir.loops import Branch, Loop
from uop_interp.elementwise import Function, constant
from uop_interp.instructions import FailedAssertionError, instruction_of
from uop_interp.memory import Arguments, variable_value
from uop_interp.rounding import Value
from uop_interp.versions import Version

_GIVEN = Group.SCOPE | {Ops.CONST, Ops.VARIABLE, Ops.CARRY}
"""Ops whose value is set from outside: before the run, or by the loop that they belong to."""
_SPECIAL = Group.CONTROL | {Ops.PARAM, Ops.ALLOC}


@dataclass(eq=False)
class Block:
    scope: UOp | None
    needs: list[Block] = field(default_factory=list)
    steps: list[tuple[UOp, Function | None]] = field(default_factory=list)


class LoopProgram:
    def __init__(self, kernel: UOp) -> None:
        self.kernel = kernel
        nodes = kernel.toposort()
        self.variables = [node for node in nodes if node.op is Ops.VARIABLE]
        self.given: dict[UOp, Value] = {node: None for node in nodes if node.op is Ops.SCOPE}
        self.given |= {n: constant(n.arg, n.dtype) for n in nodes if n.op is Ops.CONST}
        self.blocks: dict[UOp | None, list[Block]] = defaultdict(list)
        """The blocks of each scope. The first gives what the scope yields."""
        self._wanted_by: dict[UOp, dict[Block, None]] = defaultdict(dict)
        self._depths: dict[UOp, int] = {}

        self._want(self._new_block(None), kernel.src)
        homes = {node: self._place(node) for node in reversed(nodes[:-1]) if node.op not in _GIVEN}
        for block in itertools.chain(*self.blocks.values()):
            block.steps.reverse()
            block.needs.reverse()
        impure = touching_memory(nodes)
        for block in dict.fromkeys(home for node, home in homes.items() if node in impure):
            if block is not (first := self.blocks[block.scope][0]):
                first.needs.append(block)

    def _new_block(self, scope: UOp | None) -> Block:
        self.blocks[scope].append(Block(scope))
        return self.blocks[scope][-1]

    def _want(self, block: Block, nodes: Sequence[UOp]) -> None:
        for node in nodes:
            self._wanted_by[node][block] = None

    def _place(self, node: UOp) -> Block:
        """Put a node in a block, once all its users have theirs."""
        scope = max(node.scopes, key=self._depths.__getitem__, default=None)
        block, *others = users = list(self._wanted_by.pop(node))
        if others or block.scope is not scope:
            block = self._new_block(scope)
            for user in users:
                user.needs.append(block)
        block.steps.append((node, None if node.op in _SPECIAL else instruction_of(node)))

        for inner in node.closes:
            self._depths[inner] = 0 if scope is None else self._depths[scope] + 1
        if node.op is Ops.IF:
            branch = Branch.of(node)
            self._want(block, [branch.condition])
            self._want(self._new_block(branch.yes_scope), branch.yes)
            self._want(self._new_block(branch.no_scope), branch.no)
        elif node.op in Group.LOOP:
            loop = Loop.of(node)
            self._want(block, [*loop.scope.src, *(carry.src[1] for carry in loop.carries)])
            self._want(self._new_block(loop.scope), loop.updates)
        else:
            self._want(block, node.src)
        return block

    def run(self, arguments: Arguments) -> None:
        run = _Run(self, arguments)
        with contextlib.suppress(FailedAssertionError):
            run.demand(self.blocks[None][0])
            for result in self.kernel.src:
                run.values[result].restore()


class _Run:
    """Its generators yield a block to have it computed."""

    def __init__(self, program: LoopProgram, arguments: Arguments) -> None:
        self.blocks, self.arguments = program.blocks, arguments
        self.values = dict(program.given)
        self.values |= {v: variable_value(v, arguments.scalars) for v in program.variables}
        self.done: set[Block] = set()

    def demand(self, block: Block) -> None:
        stack = [self._compute(block)]
        while stack:
            need = next(stack[-1], None)
            if need is None:
                stack.pop()
            else:
                stack.append(self._compute(need))

    def _compute(self, block: Block) -> Iterator[Block]:
        values, value_of = self.values, self.values.__getitem__
        for need in block.needs:
            if need not in self.done:
                yield need
        for node, function in block.steps:
            if function is not None:
                values[node] = function(*map(value_of, node.src))
            elif node.op is Ops.IF:
                yield from self._branch(node)
            elif node.op in Group.LOOP:
                yield from self._loop(node)
            else:
                values[node] = self._first_version(node)
        self.done.add(block)

    def _enter(self, scope: UOp) -> Block:
        self.done.difference_update(self.blocks[scope])
        return self.blocks[scope][0]

    def _branch(self, node: UOp) -> Iterator[Block]:
        condition, yes_scope, no_scope, yes, no = Branch.of(node)
        scope, yielded = (yes_scope, yes) if self.values[condition] else (no_scope, no)
        yield self._enter(scope)
        self.values[node] = [self.values[x] for x in yielded]

    def _loop(self, node: UOp) -> Iterator[Block]:
        scope, running, carries, updates = Loop.of(node)
        values = self.values
        values.update({carry: values[carry.src[1]] for carry in carries})
        for trip in range(values[scope.src[0]]) if node.op is Ops.FOR else itertools.count():
            if not values[running]:
                break
            values[scope] = np.int64(trip)
            yield self._enter(scope)
            values.update(zip(carries, [values[update] for update in updates], strict=True))
        values[node] = [values[carry] for carry in carries]

    def _first_version(self, memory: UOp) -> Version:
        size = max(int(self.values[memory.src[0]]), 0)
        if memory.op is Ops.PARAM:
            return Version(memory, self.arguments.buffers[memory.arg][:size], self.arguments)
        return Version(memory, self.arguments.allocate(memory.dtype, size), self.arguments)
