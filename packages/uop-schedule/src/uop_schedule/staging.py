"""The cost model's choice for one value: recompute it at each use, or stage it, and where."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from uop.ir import Ops, UOp
from uop.ir.loops import TRUE
from uop.ir.node import as_node
from uop.ir.sizes import typical_count
from uop.runtime.description import Description
from uop_schedule import costs
from uop_schedule.costs import Cost
from uop_schedule.nests import Access, Path, Role

MAX_COPIES = 8
"""The most times that a value's code is repeated."""
_PACKED_REPEATS = 3
"""A contraction packs its operands, so it computes each about this often, whatever its size."""
_FREE_WORK = 8
"""This much costs no more than loading its result: on a GPU, or on positions, as a causal mask."""


class Staging:
    """Knows where every range lies, and so how often an access is evaluated."""

    def __init__(self, device: Description, cost: Mapping[UOp, Cost]) -> None:
        self.device, self.cost = device, cost
        self.has_slabs = device.grid is not None and device.grid.lockstep
        """Contractions load their operands a slab at a time, and attention keeps no whole row."""
        if self.has_slabs:
            self.cost = _thin_only_under_softmax(cost)
        self.paths: dict[UOp, Path] = {}
        self.roles: dict[UOp, Role] = {}

    def enclose(self, outer: Path, ranges: Path, role: Role | None = None) -> None:
        for depth, inner in enumerate(ranges):
            self.paths[inner] = outer + ranges[: depth + 1]
            if role is not None:
                self.roles[inner] = role

    def path_of(self, access: Access) -> Path:
        """The loops around an access, once it has left those that it does not depend on."""
        return max((self.paths[scope] for scope in access.scopes), key=len, default=())

    def reason_to_stage(self, node: UOp, accesses: Sequence[Access]) -> str | None:
        cost = self.cost[node]
        if cost.finishes is not None and not (
            len(accesses) == 1 and self._tiles(node, accesses[0])
        ):
            return "a contraction is fast only in a loop nest of its own shape"
        if node.op is Ops.REDUCE and any(a.nest.ranges and not a.scopes for a in accesses):
            return "a reduction that no loop repeats runs once, before them"
        if self.has_slabs and node.op is Ops.CAST and node.src[0].dtype.is_half:
            return None  # Matrix instructions take the halves, which are also less to load.
        size = typical_count(node.shape)
        total = sum(self._evaluations(node, access) for access in accesses)
        if total <= size:
            return None
        if self.local_axes(node, accesses) is not None:
            staged = size * costs.LOCAL_STAGE
        elif cost.work <= _FREE_WORK and (self.has_slabs or not cost.reads_data):
            return None
        else:
            staged = size * costs.GLOBAL_STAGE + costs.LAUNCH
        if (total - size) * cost.work <= staged:
            return None
        return f"each element would be computed {total / size:.3g} times, at a cost of {cost.work}"

    def masks_windows(self, pad: UOp, accesses: Sequence[Access]) -> bool:
        """Whether windows slide over padding along the vector lanes, and a plane fits in cache."""
        if self.device.grid is not None or not self.cost[pad].reads_data:
            return False
        if self.local_axes(pad, accesses) is None:
            return False
        if sum(self._evaluations(pad, a) for a in accesses) < 2 * typical_count(pad.shape):
            return False
        padded = [axis for axis, size in enumerate(pad.shape) if size != pad.src[0].shape[axis]]
        read = ((a.at[axis].scopes, a.nest.ranges[-1:]) for a in accesses for axis in padded)
        return any(not scopes.isdisjoint(lanes) for scopes, lanes in read)

    def _evaluations(self, node: UOp, access: Access) -> int:
        path, size = self.path_of(access), typical_count(node.shape)
        sizes = [outer.src[0] for outer in path]
        if all(as_node(size).op is Ops.CONST for size in (*sizes, *node.shape)):
            count = typical_count(sizes)
        else:
            # Guesses at symbolic sizes are not comparable, but a loop that is not used repeats.
            used = frozenset().union(*[i.scopes for i in access.at])
            count = size * typical_count(outer.src[0] for outer in path if outer not in used)
        is_packed = path and self.roles.get(path[-1]) is Role.CONTRACTION
        return min(count, size * _PACKED_REPEATS) if is_packed else count

    def _tiles(self, node: UOp, access: Access) -> bool:
        """Whether a contraction that is computed at this access can be cut into tiles."""
        path = self.path_of(access)
        if access.gate is not TRUE or sum(len(i.scopes) for i in access.at) != len(path):
            return False
        if len(access.scopes) != len(path):
            return False
        inner = [self.roles[outer] for outer in path if outer in self.roles]
        contraction = self.cost[node].finishes
        return not inner or (inner == [Role.STAGE] and bool(contraction and contraction.is_thin))

    def blocks_tiling(self, node: UOp, accesses: Sequence[Access], *, feeds: bool) -> bool:
        """Whether loops of this value's own would tie a contraction that it `feeds` to rows.

        That pays only when it keeps a thin contraction's result out of memory.
        """
        return feeds and not self.cost[node].follows_thin and any(a.scopes for a in accesses)

    def cuts_tiles(self, node: UOp, accesses: Sequence[Access]) -> bool:
        """Whether a reduction would run between the tiles of a contraction, and spare no memory."""
        size = typical_count(node.src[0].shape)
        near = {x for a in accesses if _points(a) >= size for x in a.nest.reduced}
        tiled = set(filter(costs.contraction_of, near))
        return bool(tiled) and not tiled <= costs.reduced_into(node, ()) and node not in tiled

    def shared_loops(self, node: UOp, accesses: Sequence[Access]) -> dict[int, UOp]:
        """The outer loops on which all accesses agree, by the axis that each runs along."""
        shared: dict[int, UOp] = {}
        first = accesses[0]
        for loops in zip(*map(self.path_of, accesses), strict=False):
            outer = loops[0]
            if outer not in first.at or any(other is not outer for other in loops):
                break
            axis = first.at.index(outer)
            if outer.src[0] is not as_node(node.shape[axis]):
                break
            if any(access.at[axis] is not outer for access in accesses):
                break
            shared[axis] = outer
        return shared

    def local_axes(self, node: UOp, accesses: Sequence[Access]) -> tuple[int, ...] | None:
        """The axes to stage a value over inside its consumers' loops, if that is possible."""
        shared = self.shared_loops(node, accesses)
        if not shared:
            return None
        axes = tuple(a for a, size in enumerate(node.shape) if a not in shared and size != 1)
        elements = typical_count(node.shape[axis] for axis in axes)
        cost = self.cost[node]
        is_streamed = self.has_slabs and cost.follows_thin
        if elements * node.dtype.itemsize > self.device.local_memory and not is_streamed:
            return None
        if cost.finishes is not None and not (cost.finishes.is_thin and cost.follows_thin):
            return None
        if cost.finishes is not None and _points(accesses[0]) >= typical_count(node.shape):
            return None  # The nest writes as much anyway, and rows of it would not be whole tiles.
        return None if cost.follows_thin and len(axes) > 1 else axes


def _thin_only_under_softmax(cost: Mapping[UOp, Cost]) -> dict[UOp, Cost]:
    """A grid can tile rows of a thin contraction only if they are scores, which have a peak."""
    scores = {node.src[0] for node in cost if node.op is Ops.REDUCE and node.arg.op is Ops.MAX}
    for node in reversed(list(cost)):
        if node in scores and node.op is not Ops.REDUCE and cost[node].finishes is not None:
            scores.update(costs.operands_of(node))
    kept: dict[UOp, Cost] = {}
    for node, own in cost.items():
        if costs.contraction_of(node) is not None:
            stays = node in scores
        else:
            stays = any(kept[operand].follows_thin for operand in costs.operands_of(node))
        kept[node] = own._replace(follows_thin=own.follows_thin and stays)
    return kept


def _points(access: Access) -> int:
    """How many elements of each value its nest writes."""
    return typical_count(outer.src[0] for outer in access.nest.ranges)
