"""Cuts long scans into blocks on a GPU, where a line would otherwise have just one thread.

Each block is scanned by itself, the blocks' last elements are scanned in turn, and each block then
takes in the total before it. The work stays linear. Only the rounding of a float sum can change.
"""

from __future__ import annotations

from collections.abc import Sequence

from uop.ir import Dim, Math, Ops, UOp, simplify, tensors, transform
from uop.ir.node import as_node
from uop.ir.shapes import as_dim
from uop.ir.sizes import typical_count
from uop.plugins import PassContext

BLOCK = 64
_SHORT = 4 * BLOCK
_UNKNOWN_LENGTH = _SHORT * BLOCK**2
"""What is assumed of a symbolic length, since too many levels cost less than too few."""


def block_scans(graph: UOp, context: PassContext) -> UOp:
    grid = context.device.grid
    if grid is None or not grid.lockstep:
        return graph

    def cut(node: UOp, src: Sequence[UOp]) -> UOp | None:
        if node.op is not Ops.SCAN:
            return None
        op, (axis,) = node.arg.op, node.arg.axes
        # A block's product may overflow where the running product does not.
        if node.dtype.is_float and (op is Ops.MUL or node.tag is Math.STRICT):
            return None
        lines = typical_count(_with(node.shape, axis))
        if not 0 < lines < grid.units * grid.threads:
            return None
        length = node.shape[axis]
        likely = length if isinstance(length, int) else min(length.bounds.high, _UNKNOWN_LENGTH)
        return _scan(src[0], op, axis, int(likely))

    return transform(graph, cut)


def _with(shape: Sequence[Dim], axis: int, *sizes: Dim) -> tuple[Dim, ...]:
    """A shape with any number of sizes in place of one axis."""
    return (*shape[:axis], *(as_dim(simplify(as_node(size))) for size in sizes), *shape[axis + 1 :])


def _scan(x: UOp, op: Ops, axis: int, likely_length: int) -> UOp:
    if likely_length <= _SHORT:
        return tensors.scan(x, op, axis)
    origin = (0,) * len(x.shape)
    count = (x.shape[axis] + BLOCK - 1) // BLOCK
    whole, blocks = _with(x.shape, axis, count * BLOCK), _with(x.shape, axis, count, BLOCK)
    within = tensors.scan(tensors.reshape(tensors.pad(x, origin, whole), blocks), op, axis + 1)

    ends = _with(blocks, axis + 1, 1)
    last = tensors.shrink(within, _with(origin, axis, 0, BLOCK - 1), ends)
    totals = _scan(last, op, axis, -(-likely_length // BLOCK))
    shifted = tensors.pad(totals, _with(origin, axis, 1, 0), _with(ends, axis, count + 1))
    before = tensors.expand(tensors.shrink(shifted, (0, *origin), ends), blocks)

    numbers = tensors.reshape(tensors.iota(ends[axis]), _with([1] * len(ends), axis, count))
    is_first = tensors.expand(numbers, blocks).eq(0)
    joined = is_first.where(within, before.apply(op, before, within))
    return tensors.shrink(tensors.reshape(joined, whole), origin, x.shape)
