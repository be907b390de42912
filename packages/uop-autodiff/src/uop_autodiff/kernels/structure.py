"""What is known of a kernel before it is replayed: its blocks, its memories and its loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from uop.errors import GradientError
from uop.ir import AxisKind, Group, Ops, UOp
from uop.ir.blocks import Block, blocks_of
from uop.ir.loops import TRUE, Branch, Loop, memories_of, plain, results
from uop.ir.node import users_of
from uop.ir.spec import reduction_ops
from uop_autodiff.elementwise import passes_gradient

SHORT_LOOP = 4096
"""A loop that can have no more trips than this gets room for all, and is not measured."""

_LOW_LEVEL = Group.CUSTOM | {Ops.BARRIER, Ops.INDEX, Ops.STAGE}


class Structure:
    def __init__(self, kernel: UOp) -> None:
        self.kernel, self.nodes = kernel, kernel.toposort()
        for node in self.nodes:
            if node.op in _LOW_LEVEL or node.dtype.lanes > 1:
                raise self.refusal(f"it holds a {node.op.name} of dtype {node.dtype}", node)
        self.root = blocks_of(kernel)
        self.users = users_of(self.nodes)
        self.memories = memories_of(self.nodes)
        """The `PARAM` or `ALLOC` of each version."""
        self.written = {self.memories[result] for result in kernel.src}
        checks = (self.memories[node] for node in self.nodes if node.op is Ops.ASSERT)
        self.status = next(checks, None)
        self.homes: dict[UOp, Block] = {}
        blocks = [self.root]
        for block in blocks:
            for node, inner in block.statements:
                self.homes[node] = block
                blocks.extend(inner)
        self.loops = [node for node in self.nodes if node.op in Group.LOOP]
        self.reductions = reduction_ops(self.nodes)
        """The op by which a free loop reduces into each of its carries."""
        self._at_launch: set[UOp] = set()
        """Values that depend on the scalar arguments alone."""
        self.unrepeatable: set[UOp] = set()
        """Values that a replay may find to be different, since it may round otherwise."""
        self.as_given: set[UOp] = set()
        """Versions of a `PARAM` in which a load finds what the kernel was given."""
        for node in self.nodes:
            self._classify(node)
        replacing = (n for n in self.nodes if n.op in Group.WRITE or n.op in (Ops.CARRY, Ops.IF))
        self._replaced = {plain(x) for n in replacing for x in n.src if x.dtype.is_memory}

    def _classify(self, node: UOp) -> None:
        op, src = node.op, node.src
        if op in (Ops.CONST, Ops.VARIABLE) or (
            op in Group.ELEMENTWISE and self._at_launch.issuperset(src)
        ):
            self._at_launch.add(node)
        elif not node.dtype.is_memory:
            operands = src[:1] if op is Ops.AFTER else src
            if (
                node.dtype.is_float
                or op is Ops.CARRY
                or (op in (Ops.LOAD, Ops.ATOMIC) and src[0] not in self.as_given)
                or not self.unrepeatable.isdisjoint(operands)
            ):
                self.unrepeatable.add(node)
        elif op is Ops.PARAM or (op is Ops.AFTER and src[0] in self.as_given):
            self.as_given.add(node)
        elif op is Ops.CARRY and is_free(src[0]) and src[1] in self.as_given:
            self.as_given.add(node)  # No iteration reads what another writes.

    def refusal(self, reason: str, node: UOp) -> GradientError:
        origin = node.origin
        place = "" if origin is None else f'\n  File "{origin.file}", line {origin.line}'
        name = self.kernel.arg.name
        return GradientError(f"the kernel {name} cannot be differentiated: {reason}{place}")

    def loops_around(self, access: UOp) -> list[UOp]:
        """The loops around an access that its memory is not private to, outermost first."""
        block, outermost = self.homes[access], self.homes[self.memories[access.src[0]]]
        found = []
        while block is not outermost:
            if block.owner is not None and block.owner.op in Group.LOOP:
                found.append(block.owner)
            block = block.parent
        return found[::-1]

    def is_concurrent(self, access: UOp) -> bool:
        return any(is_free(loop.src[0]) for loop in self.loops_around(access))

    def most_trips(self, loop: UOp) -> UOp | None:
        """A bound that is known at launch, and is not wasteful."""
        if loop.op is Ops.WHILE:
            return None
        size = loop.src[0].src[0]
        if size in self._at_launch and Loop.of(loop).running is TRUE:
            return size.maximum(0)
        return UOp.const(max(size.bounds.high, 0)) if size.bounds.high <= SHORT_LOOP else None

    def is_final(self, version: UOp) -> bool:
        """Whether a memory still holds this version at the end of the block that owns it."""
        version = plain(version)
        is_outermost = self.homes[version] is self.homes[self.memories[version]]
        return is_outermost and version not in self._replaced

    def varying_with(self, seeds: Iterable[UOp]) -> set[UOp]:
        """The floats and the memories that change smoothly with some memories and variables."""
        reaches: dict[UOp, list[UOp]] = defaultdict(list)
        for node in self.nodes:
            for source, target in self._flows(node):
                if target.dtype.is_float:
                    named = self.memories.get(source, source)
                    reaches[named].append(self.memories.get(target, target))
        found = set(pending := list(seeds))
        while pending:
            new = [node for node in reaches.pop(pending.pop(), ()) if node not in found]
            found.update(new)
            pending += new
        return found

    def _flows(self, node: UOp) -> Iterable[tuple[UOp, UOp]]:
        op, src = node.op, node.src
        if op in Group.ELEMENTWISE:
            return [(x, node) for slot, x in enumerate(src) if passes_gradient(node, slot)]
        if op in (Ops.LOAD, Ops.AFTER):
            return [(src[0], node)]
        if op is Ops.STORE:
            return [(src[2], node)]
        if op is Ops.ATOMIC:
            return [(src[2], src[0]), (src[0], old_value(node))]
        if op is Ops.IF:
            branch = Branch.of(node)
            return zip(branch.yes + branch.no, results(node) * 2, strict=True)
        if op in Group.LOOP:
            _, _, carries, updates = Loop.of(node)
            sources = (*[carry.src[1] for carry in carries], *updates, *carries)
            return zip(sources, (*carries, *carries, *results(node)), strict=True)
        return ()


def is_free(scope: UOp) -> bool:
    return scope.op is Ops.RANGE and scope.arg.kind is not AxisKind.ORDERED


def old_value(atomic: UOp) -> UOp:
    return UOp(Ops.RESULT, atomic.src[2].dtype, (atomic,), 1)


def value_slots(values: Iterable[UOp]) -> list[int]:
    """The slots of a loop or a branch that hold values, and not versions."""
    return [slot for slot, value in enumerate(values) if not value.dtype.is_memory]
