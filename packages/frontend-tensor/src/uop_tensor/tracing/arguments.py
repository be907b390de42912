"""Splits a call's arguments into a signature, which picks a trace, and what a replay is given."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from uop import dtypes
from uop.dtypes import Scalar
from uop.errors import TraceError
from uop.ir import Ops
from uop_tensor import host, shapes
from uop_tensor.cells import StoredCell, stand_in
from uop_tensor.operands import device_named
from uop_tensor.shapes import Shape
from uop_tensor.tensor import Tensor, from_cell
from uop_tensor.tracing.scalars import Kind, exactly, kind_of
from uop_tensor.tracing.symbols import Symbol, symbol
from uop_tensor.tracing.trace import Trace
from uop_tensor.views import Layout, Step, View


class Arguments:
    """The leaves of one call. Those at the `static` positions are part of the signature."""

    def __init__(self, leaves: list[Any], static: Sequence[int]) -> None:
        self.leaves = leaves
        self._static = static
        self.cells: dict[StoredCell, int] = {}
        """Each distinct cell, numbered by its first appearance."""
        self.numbers: list[Scalar] = []
        """Numeric arguments and the offsets of views, in order."""
        self.signature = tuple([self._describe(position) for position in range(len(leaves))])

    def _describe(self, position: int) -> Hashable:
        leaf = self.leaves[position]
        if not isinstance(leaf, Tensor):
            if isinstance(leaf, Symbol):
                leaf = self.leaves[position] = leaf.force()
            if not isinstance(leaf, np.ndarray):
                kind = kind_of(leaf)
                if isinstance(kind, Kind) and position not in self._static:
                    self.numbers.append(leaf)
                    return kind
                return by_value(leaf)
            leaf = self.leaves[position] = self._read_only_copy(leaf)
        cell = leaf._cell.stored("jit")
        version = cell.version
        slot = self.cells.setdefault(cell, len(self.cells))
        for step in leaf._view:
            self.numbers.extend(shapes.numbers(step.offsets))
        view = tuple([step[:3] for step in leaf._view])
        return (
            slot,
            version.dtype,
            version.shape,
            view,
            cell.device,
            cell.is_writable,
            cell.is_shared,
        )

    def _read_only_copy(self, array: Any) -> Tensor:
        """A write could not reach the caller's array, so it is refused."""
        near = (leaf.device for leaf in self.leaves if isinstance(leaf, Tensor))
        cell = host.copy_in(host.to_numpy(array), device_named(next(near, None)))
        cell.is_writable = False
        return from_cell(cell)

    def stand_ins(self, trace: Trace) -> list[Any]:
        """What the function is traced with. Its variables are made in the order of `numbers`."""
        leaves = []
        for leaf, description in zip(self.leaves, self.signature, strict=True):
            if isinstance(leaf, Tensor):
                cell = stand_in(trace, leaf._cell)
                leaves.append(
                    from_cell(cell, _with_variables(cell.version.shape, leaf._view, trace))
                )
            elif isinstance(description, Kind):
                leaves.append(symbol(trace.scalars.variable(leaf, description), trace.scalars))
            else:
                leaves.append(leaf)
        return leaves


def by_value(leaf: Any) -> Hashable:
    try:
        hash(leaf)
    except TypeError:
        raise TraceError(
            f"jit cannot tell whether an argument of type {type(leaf).__name__} has changed, since "
            "it has no hash. Pass tensors, numbers or hashable values, in tuples, lists, dicts or "
            "dataclasses."
        ) from None
    return exactly(leaf)


def _with_variables(shape: Shape, view: View, trace: Trace) -> View:
    """The view with a variable for each offset, bounded by where such a view can lie."""
    steps = []
    for step in view:
        offsets = []
        for offset, (low, high) in zip(step.offsets, _offset_limits(shape, step), strict=True):
            assert isinstance(offset, int)
            variable = trace.scalars.variable(offset, Kind(dtypes.index, low, high))
            offsets.append(offset if low >= high else variable)
        steps.append(step._replace(offsets=tuple(offsets)))
        shape = step.shape
    return tuple(steps)


def _offset_limits(source: Any, step: Step) -> list[tuple[int, int]]:
    shape: Any = step.shape
    if step.op is Ops.GATHER:
        low, high = Layout(0, shape, step.axes).reach
        return [(-low, math.prod(source) - 1 - high)]
    if step.op is Ops.SHRINK:
        axes = zip(source, shape, step.axes, strict=True)
        return [(0, whole - (size - 1) * by - 1 if size else 0) for whole, size, by in axes]
    return []
