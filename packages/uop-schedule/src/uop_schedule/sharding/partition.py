"""From a graph of whole tensors to a graph for each member, joined by collectives.

From the outputs back, each value learns the layouts in which it is wanted. It is either computed in
such a layout, which passes the wish on to its sources, or computed in its own and then moved. A
view passes wishes on, so it is the stored value that moves, and only the rows that a member lacks.
So does a value that needs no sharded data, of which each member then computes only its part.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from uop import dtypes
from uop.ir import Group, Ops, UOp, tensors
from uop.ir.tensors import unshaped
from uop.runtime.meshes.mesh import Mesh, Split
from uop_schedule.sharding import indexed
from uop_schedule.sharding.collectives import Collectives, Parts
from uop_schedule.sharding.layouts import Cut, Layout, Partial, numbers, part_shape, sliced
from uop_schedule.sharding.propagation import Propagation
from uop_schedule.sharding.rules import Recipe, recipe_for


class Feed(NamedTuple):
    """Rows of a buffer on another device, which are copied to each member before the run."""

    source: UOp
    shape: tuple[int, ...]
    cut: Cut | None


class Output(NamedTuple):
    shape: tuple[int | UOp, ...]
    cut: Cut | None
    parts: Parts


class Partition:
    """A `BUFFER` in a part is that member's memory in the slot."""

    def __init__(
        self,
        graph: UOp,
        mesh: Mesh,
        splits: Mapping[int, Split | None],
        far: Collection[int],
        first_free_slot: int,
    ) -> None:
        """`far` has the slots of the unsharded buffers that members cannot read where they are."""
        self._members, self._far = len(mesh.names), far
        self._collectives = Collectives(mesh)
        self._slots = itertools.count(first_free_slot)
        self.feeds: dict[int, Feed] = {}
        found = Propagation(graph, mesh, splits)
        self.sources, self._owns, self._own_recipes = found.sources, found.owns, found.recipes
        self._asked_for: set[UOp] = set()
        self._wanted: dict[UOp, dict[Layout, None]] = defaultdict(dict)
        self._recipes: dict[UOp, dict[Layout, Recipe]] = {}
        self._parts: dict[tuple[UOp, Layout], Parts] = {}

        cuts = [own if isinstance(own := self._owns[x], Cut) else None for x in found.outputs]
        for node, cut in zip(found.outputs, cuts, strict=True):
            self._wanted[node][cut] = None
        nodes = UOp.sink(*found.outputs).toposort()
        for node in reversed(nodes):
            if node in self._wanted:
                self._plan(node)
        for node in nodes:
            if node in self._wanted:
                self._build(node)
        self.outputs = [
            Output(node.shape, cut, self._parts[node, cut])
            for node, cut in zip(found.outputs, cuts, strict=True)
        ]

    def _plan(self, node: UOp) -> None:
        own, wanted = self._owns[node], self._wanted[node]
        is_request = node.op is Ops.SHARD and node.arg is not None
        if is_request or (node in self._asked_for and node.op in Group.MOVEMENT):
            self._asked_for.add(node.src[0])
        recipes = self._recipes[node] = {}
        if 0 in node.shape:
            return
        for layout in wanted:
            is_passed_on = layout != own and self._passes_on(node, layout)
            if is_passed_on and (recipe := self._recipe(node, layout)) is not None:
                recipes[layout] = recipe
        if len(recipes) < len(wanted):
            recipe = self._recipe(node, own)
            assert recipe is not None, f"{node.op.name} has no recipe for its own layout, {own}"
            recipes[own] = recipe
        for recipe in recipes.values():
            for source, layout in recipe.needs:
                self._wanted[source][layout] = None

    def _passes_on(self, node: UOp, layout: Layout) -> bool:
        """Whether to compute a value in a layout that is not its own."""
        own, is_only = self._owns[node], len(self._wanted[node]) == 1
        if isinstance(own, Partial) or node.op in Group.UPDATE:
            return False
        if node.op is Ops.SHARD:
            if unshaped(node.src[0]).op is Ops.RESULT:  # Every member has computed all of it.
                return True
            return own is None and is_only and self._owns[node.src[0]] is None
        is_shifted = isinstance(own, Cut) and isinstance(layout, Cut) and layout.axis == own.axis
        if node.op is Ops.SHRINK:
            return is_shifted if own else self._owns[node.src[0]] is None
        if node.op in Group.MOVEMENT or node.op is Ops.BUFFER or node.dtype is dtypes.index:
            return True
        if own is None:
            return is_only
        # The terms of a stencil are all shifted at once, and so exchange their halos together.
        is_cheap = node.op in Group.ELEMENTWISE
        return is_only and is_cheap and is_shifted and _is_near(own, layout, node)

    def _recipe(self, node: UOp, layout: Layout) -> Recipe | None:
        own = self._owns[node]
        if node in self._own_recipes:
            if layout == own:
                return self._own_recipes[node]
            is_free = node.op is Ops.GATHER and not isinstance(self._owns[node.src[0]], Cut)
            return indexed.from_whole(node, layout) if is_free and isinstance(layout, Cut) else None
        if (buffer := unshaped(node)).op is Ops.BUFFER and buffer.arg.number in self._far:
            assert not isinstance(layout, Partial)
            return self._fed(node, buffer, layout)
        return recipe_for(node, layout, self._owns, self._members)

    def _fed(self, node: UOp, buffer: UOp, cut: Cut | None) -> Recipe:
        slot, shape = next(self._slots), numbers(node.shape)
        self.feeds[slot] = Feed(buffer, shape, cut)

        def build(member: int) -> UOp:
            own = part_shape(shape, cut, member)
            fed = tensors.buffer(slot, buffer.arg.device, node.dtype, tensors.product(own))
            return tensors.reshape(fed, own)

        return Recipe([], build)

    def _build(self, node: UOp) -> None:
        for layout, recipe in self._recipes[node].items():
            self._parts[node, layout] = self._followed(node, layout, recipe)
        own, wanted = self._owns[node], self._wanted[node]
        for layout in wanted:
            if 0 in node.shape:
                shapes = [part_shape(node.shape, layout, k) for k in range(self._members)]
                self._parts[node, layout] = [tensors.full(0, node.dtype, x) for x in shapes]
            elif (node, layout) not in self._parts:
                self._parts[node, layout] = self._moved(node, own, layout)

    def _followed(self, node: UOp, layout: Layout, recipe: Recipe) -> Parts:
        sources = [self._parts[need] for need in recipe.needs]
        built: dict[object, UOp] = {}
        parts = []
        for member in range(self._members):
            shape = part_shape(node.shape, layout, member)
            given = tuple([source[member] for source in sources])
            if (key := (given, shape) if recipe.is_uniform else member) not in built:
                is_empty = 0 in shape
                part = (
                    tensors.full(0, node.dtype, shape) if is_empty else recipe.build(member, *given)
                )
                built[key] = part
            parts.append(built[key])
        return parts

    def _moved(self, node: UOp, own: Layout, layout: Layout) -> Parts:
        assert not isinstance(layout, Partial)
        parts, collectives = self._parts[node, own], self._collectives
        is_only = len(self._wanted[node]) == 1
        if layout is None:
            if isinstance(own, Partial):
                return [collectives.all_reduce(parts, own.op)] * self._members
            assert own is not None
            kind = "all-gather" if node in self._asked_for else "gather"
            return [collectives.all_gather(parts, own.axis, kind)] * self._members
        if isinstance(own, Cut) and None not in self._wanted[node]:
            return collectives.recut(parts, own, layout)
        if isinstance(own, Partial) and is_only and layout.tiles(node.shape[layout.axis]):
            return collectives.reduce_scatter(parts, own.op, layout, "reduce-scatter")
        if (node, None) not in self._parts:
            self._parts[node, None] = self._moved(node, own, None)
        wholes: Sequence[UOp] = self._parts[node, None]
        return [sliced(x, layout.axis, *span) for x, span in zip(wholes, layout.spans, strict=True)]


def _is_near(own: Layout, layout: Layout, node: UOp) -> bool:
    """Whether one tiling leaves most rows where another has them."""
    assert isinstance(own, Cut) and isinstance(layout, Cut)
    moved = sum(abs(a - b) for a, b in zip(own.bounds, layout.bounds, strict=True))
    return layout.tiles(node.shape[own.axis]) and 4 * moved <= own.bounds[-1]
