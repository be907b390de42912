"""Padding. PyTorch lists the widths from the last axis, and a negative one cuts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from torch.fx import Node

from uop.ir import UOp, tensors
from uop_tensor.graphs import joining
from uop_tensor.shapes import coordinates
from uop_torch.rules.movement import cut
from uop_torch.rules.operands import Operand, sizes, transposed, typed
from uop_torch.rules.table import Call, rule


def _widths(x: UOp, ends: Sequence[int]) -> list[tuple[int, int]]:
    unpadded = [(0, 0)] * (len(x.shape) - len(ends) // 2)
    return [*unpadded, *reversed(list(zip(ends[::2], ends[1::2], strict=True)))]


@rule("constant_pad_nd")
def pad(call: Call, x: UOp, ends: Sequence[int], value: Operand) -> UOp:
    widths = _widths(x, ends)
    x = joining.pad(x, typed(value, x.dtype), [(max(a, 0), max(b, 0)) for a, b in widths])
    for axis, (before, after) in enumerate(widths):
        x = cut(call, x, axis, max(-before, 0), sizes(x)[axis] + min(after, 0))
    return x


def _extend(reflects: bool, call: Call, x: UOp, ends: Sequence[int]) -> UOp:
    axes = list(zip(sizes(x), _widths(x, ends), strict=True))
    shape = tuple([size + before + after for size, (before, after) in axes])
    positions = UOp.const(0)
    for axis, (size, (before, after)) in enumerate(axes):
        at = coordinates(shape, axis) - before
        if before > 0 or after > 0:
            at = size - 1 - abs(size - 1 - abs(at)) if reflects else at
            at = at.minimum(size - 1).maximum(0)
        positions = positions * size + at
    return tensors.gather(x, positions)


def _extend_backward(reflects: bool, call: Call, grad: UOp, x: UOp, ends: Sequence[int]) -> UOp:
    return transposed(lambda y: _extend(reflects, call, y, ends), x, grad)


for _kind, _reflects in (("reflection", True), ("replication", False)):
    for _rank in (1, 2, 3):
        rule(f"{_kind}_pad{_rank}d")(partial(_extend, _reflects))
        rule(f"{_kind}_pad{_rank}d_backward")(partial(_extend_backward, _reflects))


def _is_contiguous(node: Node) -> bool:
    return all(x.meta["val"].is_contiguous() for x in (node, node.all_input_nodes[0]))


@rule("resize", only_if=_is_contiguous)
def resize(call: Call, x: UOp, shape: Sequence[int], memory_format: object) -> UOp:
    flat = pad(call, tensors.flatten(x), [0, math.prod(shape) - math.prod(sizes(x))], 0)
    return tensors.reshape(flat, shape)
