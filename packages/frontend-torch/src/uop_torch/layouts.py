"""Strides: how an argument is read where it lies, and how a result is laid out.

A result that the caller sees has the strides that eager PyTorch gives it. One that is only saved
for the backward graph keeps the layout in which it is computed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from uop.ir import UOp, tensors
from uop_tensor import views
from uop_torch.rules.operands import permuted
from uop_torch.support import is_lowered, is_view, typical

_CHANNELS_LAST = "uop_channels_last"


class Strided(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        """How many elements lie from the first to the last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> list[int]:
        """The axes, from the slowest to the fastest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def is_dense(self) -> bool:
        packed = dense(self.shape, self.order).strides
        return all(n == 1 or a == b for n, a, b in zip(*self, packed, strict=True))


def dense(shape: Sequence[int], order: Sequence[int]) -> Strided:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return Strided(tuple(shape), tuple(strides))


def read(buffer: UOp, layout: Strided) -> UOp:
    """The tensor that lies in a flat buffer."""
    shape = tuple([n if step else 1 for n, step in zip(*layout, strict=True)])
    distinct = Strided(shape, layout.strides)
    if distinct.is_dense:
        order = distinct.order
        stored = tensors.reshape(buffer, [shape[axis] for axis in order])
        x = permuted(stored, [order.index(axis) for axis in range(len(order))])
    else:
        x = views.apply(buffer, views.with_layout(buffer.shape, views.Layout(0, *distinct)))
    return tensors.expand(x, layout.shape)


def stored(x: UOp, layout: Strided) -> UOp:
    """The elements in the order of a dense layout's memory."""
    return tensors.reshape(permuted(x, layout.order), (math.prod(layout.shape),))


def layout_for(node: Node, shape: tuple[int, ...]) -> Strided:
    """A dense layout for a node's value, which has this shape in the present call."""
    if node.meta.get(_CHANNELS_LAST):
        return dense(shape, (0, *range(2, len(shape)), 1))
    traced = Strided(shape, tuple(map(typical, node.meta["val"].stride())))
    return traced if traced.is_dense else dense(shape, traced.order)


def free_layouts(graph: Graph, visible: int) -> None:
    """Let the outputs after the first `visible` keep their channels last, as convolutions do."""
    ranks: dict[Node, int] = {}
    for node in graph.nodes:
        value = node.meta.get("val")
        first = value[0] if isinstance(value, list | tuple) and value else value
        if not isinstance(first, torch.Tensor) or is_view(node):
            continue
        follows = any(ranks.get(source) == first.ndim for source in node.all_input_nodes)
        if follows or node.target is torch.ops.aten.convolution.default:
            ranks[node] = first.ndim
    results: Any = graph.output_node().args[0]
    for node in (set(results[visible:]) - set(results[:visible])) & ranks.keys():
        if not any(map(_sees_strides, node.users)):
            node.meta[_CHANNELS_LAST] = True


def _sees_strides(user: Node) -> bool:
    return user.op != "output" and (is_view(user) or not is_lowered(user))
