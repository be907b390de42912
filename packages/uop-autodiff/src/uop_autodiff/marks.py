"""Marks: nodes that stand for a value, and tell the transforms something about it.

A graph that holds marks is for differentiating. Without them, it is one that can be run.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from uop import dtypes
from uop.ir import Group, Ops, UOp, tensors
from uop.ir.evaluate import fold
from uop.ir.shapes import as_dims

_MARK, _GROUP = Ops.FUSE, Ops.SINK
_OF_SIZES = (dtypes.index, dtypes.bool_)


def mark(graph: UOp, tag: object) -> UOp:
    """The same value, as a node that no other equal value shares."""
    return UOp(_MARK, graph.dtype, (graph,), tag=tag)


def is_mark(node: UOp) -> bool:
    return node.op is _MARK and node.tag is not None


class Rule(ABC):
    """A derivative that is given, in place of the one that a graph has."""

    @abstractmethod
    def pull_back(
        self,
        operands: Sequence[UOp],
        values: Sequence[UOp],
        cotangents: Mapping[int, UOp],
        wanted: Collection[int],
    ) -> Mapping[int, UOp]:
        """The cotangents of the `wanted` operands, by slot. One that is left out is 0."""


def with_rule(rule: Rule, operands: Sequence[UOp], values: Sequence[UOp]) -> list[UOp]:
    """Marks for the values, whose gradient goes through the rule to the operands alone."""
    group = UOp(_GROUP, dtypes.void, (*operands, *values), len(operands), rule)
    return [UOp(_MARK, x.dtype, (x, group), slot, rule) for slot, x in enumerate(values)]


def is_ruled(node: UOp) -> bool:
    """Whether it is one of the values of `with_rule`."""
    return node.op is _MARK and len(node.src) == 2


def is_group(node: UOp) -> bool:
    """Whether it is the second source of such values."""
    return node.op is _GROUP and node.tag is not None


def parts_of(group: UOp) -> tuple[tuple[UOp, ...], tuple[UOp, ...]]:
    """Its operands and its values."""
    return group.src[: group.arg], group.src[group.arg :]


def with_sources(node: UOp, changed: Mapping[UOp, UOp]) -> UOp:
    """As the op would have built it on those sources, so that equal values stay one node."""
    src = tuple([changed.get(source, source) for source in node.src])
    if src == node.src:
        return node
    if node.op is Ops.RESHAPE:
        return tensors.reshape(src[0], as_dims(src[1:]))
    if node.op in Group.ELEMENTWISE and node.dtype in _OF_SIZES and all(map(_is_size, src)):
        values = [x.arg for x in src]
        return UOp.const(fold(node.op, node.dtype, src[-1].dtype, values), node.dtype)
    return node.replace(src=src)


def _is_size(node: UOp) -> bool:
    return node.op is Ops.CONST and node.dtype in _OF_SIZES


def rebuilt(
    roots: Iterable[UOp],
    replacements: Mapping[UOp, UOp],
    drops: Callable[[UOp], bool] = lambda node: False,
) -> list[UOp]:
    """The graphs with some nodes replaced, and without the marks that `drops` is true of."""
    sink, done = UOp.sink(*roots), dict(replacements)
    for node in sink.toposort(lambda node: node not in replacements)[:-1]:
        is_dropped = is_mark(node) and drops(node)
        done[node] = done[node.src[0]] if is_dropped else with_sources(node, done)
    return [done[root] for root in sink.src]


def values_of(graphs: Iterable[UOp]) -> list[UOp]:
    """The graphs with no marks."""
    return rebuilt(graphs, {}, is_mark)
