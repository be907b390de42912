"""From ATen ops, and the sizes of one call, to a graph of uop's.

An output that is a view is never computed. Its base is, unless that is an input, and the view is
an offset and strides in the base's memory. So outputs alias each other and the inputs as in eager.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg

from uop import dtypes
from uop.dtypes import DType
from uop.errors import CompileError
from uop.ir import Group, Ops, UOp, tensors
from uop.runtime.driver import placeholder
from uop.runtime.planning.collector import collector_paused
from uop.settings import options
from uop_torch import layouts
from uop_torch.borrowed_runs import BorrowedRun
from uop_torch.layouts import Strided
from uop_torch.rules import RULES
from uop_torch.rules.operands import sizes
from uop_torch.rules.table import WRITE, Call, Draws, arguments_of
from uop_torch.sharing import DTYPES
from uop_torch.support import is_view

View = tuple[tuple[int, ...], tuple[int, ...], int]
"""Sizes, strides and an offset."""


class Result(NamedTuple):
    dtype: DType
    layout: Strided
    target: int | None
    """The input whose new contents it is."""


class Lowered(NamedTuple):
    run: BorrowedRun
    nbytes: list[int]
    """Of each tensor that the run takes. If it `is_random`, the last is a seed."""
    is_random: bool
    results: list[Result]
    constants: list[Any]
    outputs: list[tuple[int, View | None]]
    """Each is one of the tensors, the results and the constants in turn, or a view of it."""


@collector_paused
def lower(
    nodes: Sequence[Node], given: Mapping[Node, Any], outputs: Sequence[Node], device: str
) -> Lowered:
    with options(math="default"):
        lowering = _Lowering(given, device)
        for node in nodes:
            lowering.add(node)
        return lowering.finish(outputs)


class _Lowering:
    def __init__(self, given: Mapping[Node, Any], device: str) -> None:
        self._device = device
        self._values: dict[Node, Any] = dict(given)
        self._draws = Draws(placeholder(dtypes.uint64, (), device))
        self._buffers: list[UOp] = []
        self._writes: list[Node] = []
        self._graphs: list[UOp] = []
        self._results: list[Result] = []
        self._replaces: dict[int, int] = {}
        self._bases: dict[Node, tuple[int, Strided]] = {}
        """What has memory: its place among the tensors followed by the results, and its layout."""
        for node, x in given.items():
            if isinstance(x, torch.Tensor):
                layout, dtype = Strided(tuple(x.shape), x.stride()), DTYPES[x.dtype]
                self._bases[node] = len(self._buffers), layout
                self._buffers.append(buffer := placeholder(dtype, (layout.span,), device))
                self._values[node] = (
                    layouts.read(buffer, layout) if layout.span else tensors.full(0, dtype, x.shape)
                )

    def add(self, node: Node) -> None:
        read = self._values.__getitem__
        rule, traced = RULES.get(node.target), node.meta.get("val")
        if rule is None:
            function: Any = node.target
            value = function(*map_arg(node.args, read), **map_arg(node.kwargs, read))
        elif isinstance(traced, torch.Tensor) and _is_constant(traced) and 0 in traced.shape:
            value = tensors.full(0, DTYPES[traced.dtype], traced.shape)
        else:
            value = rule.build(
                Call(node, self._draws, self._device), *map_arg(arguments_of(node), read)
            )
            if isinstance(traced, list | tuple):
                value = [_as_traced(x, like, node) for x, like in zip(value, traced, strict=True)]
            else:
                value = _as_traced(value, traced, node)
        self._values[node] = value
        if node.target is WRITE:
            self._writes.append(node)

    def finish(self, outputs: Sequence[Node]) -> Lowered:
        if self._draws.count:
            self._buffers.append(self._draws.key)
        for node in self._writes:
            self._write(node)
        found = {x: self._located(x) for x in outputs if isinstance(self._values[x], UOp)}
        constants = [node for node in outputs if node not in found]
        first = len(self._buffers) + len(self._results)
        found.update({node: (place, None) for place, node in enumerate(constants, first)})
        return Lowered(
            BorrowedRun(self._graphs, self._buffers, self._device, self._replaces),
            [math.prod(sizes(x)) * x.dtype.itemsize for x in self._buffers],
            self._draws.count > 0,
            self._results,
            [self._values[node] for node in constants],
            [found[node] for node in outputs],
        )

    def _write(self, node: Node) -> None:
        place, layout = self._bases[node] = self._bases[node.all_input_nodes[0]]
        x, buffer = self._values[node], self._buffers[place]
        if not layout.span:
            return
        if layout.is_dense:
            self._replaces[len(self._results)] = place
            flat = layouts.stored(x, layout)
            if not _is_update_of(flat, buffer):
                flat = tensors.assign(buffer, tensors.iota(layout.span), flat)
        else:
            layout = layouts.dense(layout.shape, layout.order)
            flat = layouts.stored(x, layout)
        self._graphs.append(flat)
        self._results.append(Result(x.dtype, layout, place))

    def _located(self, node: Node) -> tuple[int, View | None]:
        chain, base = [], node
        while base not in self._bases and is_view(base):
            chain.append(base)
            base = base.all_input_nodes[0]
        shape = sizes(self._values[base])
        layout = self._bases[base][1] if base in self._bases else layouts.layout_for(base, shape)
        view = self._view(layout, chain[::-1]) if chain else None
        if chain and view is None:
            base, layout = node, layouts.layout_for(node, sizes(self._values[node]))
        if base not in self._bases:
            x = self._values[base]
            self._bases[base] = len(self._buffers) + len(self._results), layout
            self._graphs.append(layouts.stored(x, layout))
            self._results.append(Result(x.dtype, layout, None))
        return self._bases[base][0], view

    def _view(self, layout: Strided, chain: Sequence[Node]) -> View | None:
        """`None` if the base has other strides than were traced, which the views do not suit."""
        x: Any = torch.empty_strided(*layout, device="meta")
        for node in chain:
            function: Any = node.target
            try:
                x = function(x, *map_arg(node.args[1:], self._values.__getitem__), **node.kwargs)
            except RuntimeError:
                return None
        return tuple(x.shape), x.stride(), x.storage_offset()


def _is_constant(traced: torch.Tensor) -> bool:
    return all(type(size) is int for size in traced.shape)


def _as_traced(x: Any, traced: Any, node: Node) -> Any:
    """A rule's result in the dtype that PyTorch gives it. Its shape must be PyTorch's already."""
    if not isinstance(x, UOp) or not isinstance(traced, torch.Tensor):
        return x
    if len(x.shape) != traced.ndim or (_is_constant(traced) and x.shape != traced.shape):
        raise CompileError(f"uop gave {node.target} the shape {x.shape}, not {tuple(traced.shape)}")
    return x.cast(DTYPES[traced.dtype])


def _is_update_of(x: UOp, buffer: UOp) -> bool:
    """Whether `x` is the buffer with some elements changed, so that only those need writing."""
    x = tensors.unshaped(x)
    while x.op in Group.UPDATE or x.op is Ops.CHECK:
        x = tensors.unshaped(x.src[0])
    return x is buffer
