"""How an op's parts are computed from parts of its sources, with no communication.

A rule takes a node and the layout that is wanted of it. It gives a `Recipe`, or `None` if that
layout cannot be had directly. Every op has a recipe for its own layout.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from uop.ir import Group, Ops, UOp, tensors
from uop.ir.node import as_node
from uop.ir.shapes import as_dims, offsets_of
from uop_schedule.sharding.layouts import (
    Cut,
    Layout,
    Partial,
    SymbolicError,
    number,
    part_shape,
    replaced,
    reshaped,
)

Owns = Mapping[UOp, Layout]


class Recipe(NamedTuple):
    needs: Sequence[tuple[UOp, Layout]]
    build: Callable[..., UOp]
    """From a member, and its part of each need, to its part of the node, which is not empty."""
    is_uniform: bool = False
    """`build` does not look at the member, so equal parts need it only once."""


def data_of(node: UOp) -> tuple[UOp, ...]:
    """The sources that are not sizes or offsets."""
    if node.op in Group.MOVEMENT or node.op is Ops.SHARD:
        return node.src[:1]
    return () if node.op in (Ops.BUFFER, Ops.IOTA) else node.src


def same_op(node: UOp, layouts: Sequence[Layout]) -> Recipe:
    """The op as it is, on its sources in these layouts."""
    sizes = node.src[len(layouts) :]
    needs = list(zip(node.src, layouts, strict=False))
    return Recipe(needs, lambda _, *parts: node.replace(src=(*parts, *sizes)), is_uniform=True)


def recipe_for(node: UOp, layout: Layout, owns: Owns, members: int) -> Recipe | None:
    if node.op is Ops.SHARD:
        return Recipe([(node.src[0], layout)], lambda _, part: part, is_uniform=True)
    if isinstance(layout, Partial):
        own = owns[node.src[0]]
        return same_op(node, [own if node.op is Ops.REDUCE else layout] * len(data_of(node)))
    if layout is None:
        own = owns[node.src[0]] if node.op is Ops.SHRINK else None
        if isinstance(own, Cut) and node.shape[own.axis] == 1:  # One row goes to every member.
            return _shrink(node, Cut(own.axis, ((0, 1),) * members))
        return same_op(node, [None] * len(data_of(node)))
    rule = _RULES.get(node.op)
    if rule is None:
        return None
    try:
        return rule(node, layout)
    except SymbolicError:
        if owns[node] is None:  # The whole is at hand, and fusion computes only the slice of it.
            return None
        raise


def _resized(node: UOp, cut: Cut, source: Layout, offsets: Sequence[int] = ()) -> Recipe:
    """A movement op with each member's sizes, and its offset along the cut."""

    def build(member: int, x: UOp) -> UOp:
        shape = part_shape(node.shape, cut, member)
        if node.op is Ops.RESHAPE:
            return tensors.reshape(x, shape)
        if node.op is Ops.EXPAND:
            return tensors.expand(x, shape)
        if node.op is Ops.WINDOW:
            return node.replace(src=(x, *map(as_node, shape)))
        at = replaced(as_dims(offsets_of(node)), cut.axis, offsets[member])
        if node.op is Ops.SHRINK:
            return tensors.shrink(x, at, shape, node.arg)
        return tensors.full(0, x.dtype, shape) if 0 in x.shape else tensors.pad(x, at, shape)

    return Recipe([(node.src[0], source)], build)


def _elementwise(node: UOp, cut: Cut) -> Recipe:
    return same_op(node, [cut if source.shape else None for source in node.src])


def _reshape(node: UOp, cut: Cut) -> Recipe | None:
    source = reshaped(cut, node.shape, node.src[0].shape)
    return None if source is None else _resized(node, cut, source)


def _permute(node: UOp, cut: Cut) -> Recipe:
    return same_op(node, [cut.on(node.arg[cut.axis])])


def _flip(node: UOp, cut: Cut) -> Recipe:
    if cut.axis not in node.arg:
        return same_op(node, [cut])
    size = number(node.shape[cut.axis])
    return same_op(node, [Cut.of(cut.axis, [(size - b, size - a) for a, b in cut.spans])])


def _expand(node: UOp, cut: Cut) -> Recipe:
    return _resized(node, cut, None if cut.axis in node.arg else cut)


def _offset(node: UOp, axis: int) -> int:
    """Along an axis that keeps its size it can only be 0, even if it has become a variable."""
    is_whole = node.shape[axis] == node.src[0].shape[axis]
    return 0 if is_whole else number(as_dims(offsets_of(node))[axis])


def _shrink(node: UOp, cut: Cut) -> Recipe:
    first, step = _offset(node, cut.axis), node.arg[cut.axis]
    spans = [(first + low * step, first + (high - 1) * step + 1) for low, high in cut.spans]
    return _resized(node, cut, Cut.of(cut.axis, spans), [0] * len(spans))


def _pad(node: UOp, cut: Cut) -> Recipe:
    first, size = _offset(node, cut.axis), number(node.src[0].shape[cut.axis])
    spans = [(max(low - first, 0), min(high - first, size)) for low, high in cut.spans]
    offsets = [max(first - low, 0) for low, _ in cut.spans]
    return _resized(node, cut, Cut.of(cut.axis, spans), offsets)


def _window(node: UOp, cut: Cut) -> Recipe | None:
    axis, stride, dilation = node.arg
    if cut.axis == axis + 1:
        return None
    if cut.axis != axis:
        return _resized(node, cut, cut.on(cut.axis - (cut.axis > axis)))
    reach = (number(node.shape[axis + 1]) - 1) * dilation + 1
    spans = [(a * stride, (b - 1) * stride + reach) if a < b else (0, 0) for a, b in cut.spans]
    return _resized(node, cut, Cut.of(axis, spans))


def _reduce(node: UOp, cut: Cut) -> Recipe:
    kept = [axis for axis in range(len(node.src[0].shape)) if axis not in node.arg.axes]
    return same_op(node, [cut.on(kept[cut.axis])])


def _scan(node: UOp, cut: Cut) -> Recipe | None:
    return None if cut.axis in node.arg.axes else same_op(node, [cut])


def _iota(node: UOp, cut: Cut) -> Recipe:
    def build(member: int) -> UOp:
        low, high = cut.spans[member]
        return tensors.iota(high - low) + low if low else tensors.iota(high)

    return Recipe([], build)


_RULES: dict[Ops, Callable[[UOp, Cut], Recipe | None]] = {
    **dict.fromkeys(Group.ELEMENTWISE | Group.HINT, _elementwise),
    Ops.RESHAPE: _reshape,
    Ops.PERMUTE: _permute,
    Ops.FLIP: _flip,
    Ops.EXPAND: _expand,
    Ops.SHRINK: _shrink,
    Ops.PAD: _pad,
    Ops.WINDOW: _window,
    Ops.REDUCE: _reduce,
    Ops.SCAN: _scan,
    Ops.IOTA: _iota,
}
