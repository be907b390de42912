"""Fusion by ranges.

Each output gets ranges, which are pushed back through the graph from users to sources. A value is
met once, after all its users, with every index at which they read it. It is then computed in place
at each, or staged inside the loops on which they agree, or given memory and a nest of its own.
"""

from __future__ import annotations

from collections.abc import Sequence

from uop import dtypes
from uop.ir import AxisKind, Group, Ops, UOp, simplify
from uop.ir.loops import TRUE, new_range
from uop.ir.tensors import unshaped
from uop.plugins import PassContext
from uop_schedule.costs import (
    GLOBAL_STAGE,
    code_size,
    contraction_of,
    estimate,
    operands_of,
)
from uop_schedule.layouts import preferred_orders
from uop_schedule.movement import ZERO, Index, Indexer, is_within
from uop_schedule.nests import (
    Access,
    Evaluation,
    Fusion,
    LocalStage,
    Path,
    Role,
    squeezed,
)
from uop_schedule.prepare import Prepared, is_empty, readers_between_updates
from uop_schedule.staging import MAX_COPIES, Staging
from uop_schedule.writers import Writers, is_scattered, spread

REDUCTION_ROOM = 128
"""A reduction leaves this much for its operand, which may be far too large to cut the nest at."""
MAX_DIVISION_DEPTH = 4
"""Reshapes of transposes nest their divisions, and each level doubles the algebra's work."""
MAX_VIEW_STEPS = 6
"""The same limit for a gather, whose index is not known in advance."""


def fuse_graph(prepared: Prepared, indexer: Indexer, context: PassContext) -> Fusion:
    return _Fuser(prepared, indexer, context).run()


def viewed(node: UOp, stored: set[UOp]) -> list[UOp]:
    """The movement ops from `node` down to what they show, and that last."""
    chain = [node]
    while chain[-1].op in Group.MOVEMENT and chain[-1] not in stored:
        if len(chain) > MAX_VIEW_STEPS:
            break
        chain.append(chain[-1].src[0])
    return chain


class _Fuser:
    def __init__(self, prepared: Prepared, indexer: Indexer, context: PassContext) -> None:
        self.prepared, self.indexer = prepared, indexer
        self.fusion = Fusion(UOp.sink(*prepared.outputs).toposort()[:-1])
        self.cost = estimate(self.fusion.nodes, prepared.stored)
        self.staging = Staging(context.device, self.cost)
        self.writers = Writers(prepared.apart, self.staging, context)
        self.fusion.nests = self.writers.nests
        self.orders = preferred_orders(self.fusion.nodes, prepared.stored)
        self.levels = dict.fromkeys(prepared.outputs, 0)
        """Values that are read as whole buffers, and the least level that may write each."""
        self.fused = set(prepared.fused)
        self.feeds: set[UOp] = set()
        """Values that are computed as part of a contraction's operand."""
        self.prompt = readers_between_updates(self.fusion.nodes, prepared.stored)
        self.shared_ranges: dict[object, Path] = {}

    def run(self) -> Fusion:
        for node in reversed(self.fusion.nodes):
            accesses = list(self.fusion.accesses.get(node, ()))
            if not (accesses or node in self.levels) or node.op is Ops.BUFFER:
                continue
            if node.op is Ops.RESULT:
                self._need_buffer(node.src[0], self._level(node, accesses))
            elif node.op is Ops.CALL:
                for argument in node.src[: node.arg.kernel.arg.buffers]:
                    self._need_buffer(unshaped(argument), self.levels[node] + 1)
            elif not is_empty(node):
                self._place(node, accesses)
        return self.fusion

    def _place(self, node: UOp, accesses: list[Access]) -> None:
        reason = self._reason_for_memory(node, accesses)
        if reason is None:
            reason = self._reason_to_stage(node, accesses)
            if reason is None:
                for access in accesses:
                    self._evaluate(node, access)
                return
            axes = self.staging.local_axes(node, accesses)
            if axes is not None and not self._blocks_tiling(node, accesses):
                self.fusion.reasons[node] = reason
                self._stage_locally(node, accesses, axes)
                return
        self.fusion.reasons[node] = reason
        self._write(node, accesses)

    def _reason_for_memory(self, node: UOp, accesses: list[Access]) -> str | None:
        if node in self.prepared.stored:
            return "it is an output, or was asked to be contiguous"
        if node.op in Group.UPDATE or node.op is Ops.SCAN:
            return "it is written in its own order"
        if node in self.levels:
            return "it is read or updated as a whole buffer"
        if node.op is Ops.REDUCE and node in self.prompt:
            return "it reads a version that a later update replaces"
        if node.op is Ops.RESHAPE and unshaped(node).op is not Ops.BUFFER:
            depths = [self.indexer.division_depth(i) for access in accesses for i in access.at]
            if max(depths, default=0) >= MAX_DIVISION_DEPTH:
                return "its index has been divided too often"
        if node in self.feeds and self._is_read_row_major(node, accesses):
            return "a contraction reads it in another order than it is computed in"
        is_costly = self.cost[node].work > GLOBAL_STAGE and node.op not in Group.MOVEMENT
        if is_costly and node.dtype is not dtypes.index and any(map(is_scattered, accesses)):
            return "a scatter's loops run one element at a time"
        is_free = node.op in Group.MOVEMENT or node.op is Ops.IOTA
        room = REDUCTION_ROOM if node.op is Ops.REDUCE else 0
        if not is_free and not all(self.writers.has_room(access.nest, room) for access in accesses):
            return "the kernel that uses it is full"
        return None

    def _is_read_row_major(self, node: UOp, accesses: list[Access]) -> bool:
        """Whether a reshape has joined axes that its preferred order would keep apart."""
        if node not in self.orders:
            return False

        def divides(access: Access, order: Sequence[int]) -> bool:
            return self.indexer.division_depth(self.indexer.place(access.at, node.shape, order)) > 0

        plain = range(len(node.shape))
        return any(divides(a, self.orders[node]) and not divides(a, plain) for a in accesses)

    def _reason_to_stage(self, node: UOp, accesses: list[Access]) -> str | None:
        if node.op is Ops.PAD and self.staging.masks_windows(node, accesses):
            return "each tap of its windows would need a mask"
        if node.op in Group.MOVEMENT or node.op is Ops.IOTA:
            return None
        if len(accesses) > MAX_COPIES and self.cost[node].work > 2:
            return f"it is read at {len(accesses)} different indices"
        if node in self.fused:
            return None
        if node.op is Ops.REDUCE and self._blocks_tiling(node, accesses):
            return "its loop would keep a contraction from being tiled"
        return self.staging.reason_to_stage(node, accesses)

    def _blocks_tiling(self, node: UOp, accesses: list[Access]) -> bool:
        if node.op is Ops.REDUCE and self.staging.cuts_tiles(node, accesses):
            return True
        return self.staging.blocks_tiling(node, accesses, feeds=node in self.feeds)

    def _level(self, node: UOp, accesses: Sequence[Access]) -> int:
        return max([self.levels.get(node, 0), *(access.nest.level + 1 for access in accesses)])

    def _need_buffer(self, node: UOp, level: int) -> None:
        self.levels[node] = max(self.levels.get(node, 0), level)

    def _stage_locally(self, node: UOp, accesses: list[Access], axes: tuple[int, ...]) -> None:
        shared = self.staging.shared_loops(node, accesses)
        own = {axis: new_range(node.shape[axis]) for axis in axes}
        self.staging.enclose(tuple(shared.values()), tuple(own.values()), Role.STAGE)
        at = tuple((shared | own).get(axis, ZERO) for axis in range(len(node.shape)))
        access = Access(accesses[0].nest, at)
        self.fusion.local[node] = LocalStage(access, axes)
        self._evaluate(node, access)

    def _write(self, node: UOp, accesses: list[Access]) -> None:
        shape = node.src[1].shape if node.op in Group.UPDATE else node.shape
        level = self._level(node, accesses)
        order = tuple(range(len(shape)))
        if node in self.orders and node not in self.levels:
            order = self.orders[node]
            if not self._is_read_row_major(node, accesses):
                self.fusion.orders[node] = order
        if node.op is Ops.SCATTER:
            access = self.writers.new(shape, order, level, ordered=order)
        elif node.op is Ops.SCAN:
            access = self.writers.new(shape, order, level, ordered=node.arg.axes)
        elif node in self.prompt:
            access = self.writers.new(shape, order, level)
        else:
            is_needed_first = self.levels.get(node, 0) >= level
            readers = [] if is_needed_first else accesses
            joined = self.writers.join_reader(node, order, readers, level)
            access = joined or self.writers.share(node, shape, order, level)
        access.nest.roots.append(node)
        self.fusion.written[node] = access
        self.feeds.discard(node)
        self.fused.discard(node)
        self._evaluate(node, access)

    def _evaluate(self, node: UOp, access: Access) -> None:
        """Compute `node` at `access`, and pass the index on to its operands."""
        nest = access.nest
        nest.frontier.discard(node)
        nest.size += code_size(node)
        ranges: Path = ()
        inside = TRUE
        wanted: list[Access | None] = [access] * len(operands_of(node))
        if node.op in Group.MOVEMENT:
            at, inside = self.indexer.move(node, access.at)
            gate = access.gate if inside is TRUE else simplify(access.gate & inside)
            wanted = [Access(nest, at, gate)]
        elif node.op is Ops.REDUCE:
            ranges, at = self._reduction_ranges(node, access)
            wanted = [access._replace(at=at)]
        elif node.op is Ops.SCAN:
            ranges = tuple(i for i in access.at if i.scopes and i.arg.kind is AxisKind.ORDERED)
        elif node.op is Ops.GATHER or node.op in Group.UPDATE:
            source = node.src[0]
            whole = viewed(source, self.prepared.stored)[-1]
            whole = whole if node.op is Ops.GATHER else unshaped(source)
            self._need_buffer(whole, nest.level + 1)
            nest.frontier.add(whole)
            wanted[0] = None
        feeds = node in self.feeds or contraction_of(node) is not None
        operands = []
        for operand, request in zip(operands_of(node), wanted, strict=True):
            operands.append(request and self._request(operand, request))
            if feeds:
                self.feeds.add(operand)
            if node in self.fused:
                self.fused.add(operand)
        self.fusion.evaluations.setdefault(node, {})[access] = Evaluation(
            tuple(operands), ranges, inside
        )

    def _request(self, operand: UOp, access: Access) -> Access | None:
        if self.cost[operand].is_scalar:
            return None
        if not operand.shape:
            access = Access(access.nest, ())
        elif access.gate is not TRUE and is_within(access.at, operand.shape):
            access = Access(access.nest, access.at)
        known = self.fusion.accesses.setdefault(operand, {})
        if operand.op is Ops.BUFFER and access not in known:
            access.nest.size += code_size(operand)
        known[access] = None
        access.nest.frontier.add(operand)
        return access

    def _reduction_ranges(self, node: UOp, access: Access) -> tuple[Path, Index]:
        """Independent reductions of one size in one place get the same ranges, and so one loop."""
        shape, outer = node.src[0].shape, self.staging.path_of(access)
        sizes = tuple(shape[axis] for axis in node.arg.axes)
        role = Role.CONTRACTION if contraction_of(node) else Role.REDUCTION
        alike = (node, access) if role is Role.CONTRACTION else self.cost[node].reductions
        key = (access.nest, outer, sizes, alike)
        if key not in self.shared_ranges:
            self.shared_ranges[key] = tuple(map(new_range, squeezed(sizes)))
            self.staging.enclose(outer, self.shared_ranges[key], role)
        ranges = self.shared_ranges[key]
        kept, reduced = iter(access.at), iter(spread(ranges, sizes, range(len(sizes))))
        at = tuple(next(reduced if axis in node.arg.axes else kept) for axis in range(len(shape)))
        return ranges, at
