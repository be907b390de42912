"""The cotangent of a running product, and of a running maximum or minimum."""

from __future__ import annotations

import functools

from uop import dtypes
from uop.dtypes import DType
from uop.ir import AxisKind, Ops, Signature, UOp, loops, tensors
from uop.ir.node import Dim, as_node
from uop_autodiff.sums import added_at


def product_before(x: UOp, axis: int) -> UOp:
    """The product of the earlier elements along an axis."""
    running = tensors.scan(x, Ops.MUL, axis)
    origin: list[Dim] = [0] * len(x.shape)
    longer = [size + 1 if n == axis else size for n, size in enumerate(x.shape)]
    padded = tensors.pad(running, [int(n == axis) for n in range(len(x.shape))], longer)
    return _indices(x, axis).eq(0).where(1.0, tensors.shrink(padded, origin, x.shape))


def _indices(x: UOp, axis: int) -> UOp:
    kept = [size if n == axis else 1 for n, size in enumerate(x.shape)]
    return tensors.expand(tensors.reshape(tensors.iota(x.shape[axis]), kept), x.shape)


def of_extreme(node: UOp, d: UOp) -> UOp:
    """Each result's cotangent goes to the last element so far that has its value."""
    x, (axis,) = node.src[0], node.arg.axes
    own = tensors.positions_of(x).cast(dtypes.int64)
    chosen = tensors.scan((x.eq(node) | x.ne(x)).where(own, 0), Ops.MAX, axis)
    return added_at(tensors.zeros_like(x), chosen.cast(dtypes.index), d)


def of_product(node: UOp, d: UOp) -> UOp:
    """Nothing is divided, so it is right at zeros, and so are its own derivatives."""
    x, (axis,) = node.src[0], node.arg.axes
    wide = dtypes.widened(x.dtype)
    sizes = tensors.product(x.shape[:axis]), x.shape[axis], tensors.product(x.shape[axis + 1 :])
    operands = x.cast(wide), d.cast(wide), tensors.full(0, wide, x.shape)
    (later,) = tensors.call(_recurrence(wide), operands, [*map(as_node, sizes)], writes=[2])
    return (product_before(x.cast(wide), axis) * later).cast(x.dtype)


@functools.cache
def _recurrence(dtype: DType) -> UOp:
    """`s[i] = d[i] + x[i + 1] * s[i + 1]`, along the middle one of three axes."""
    names = ("outer", "length", "inner")
    outer, length, inner = (UOp.variable(name, 0, 2**48) for name in names)
    x, d, sums = (loops.param(slot, dtype, outer * length * inner) for slot in range(3))
    line, step = loops.new_range(outer * inner), loops.new_range(length, AxisKind.ORDERED)
    position = (line // inner * length + (length - 1 - step)) * inner + line % inner

    def one_step(memory: UOp, later: UOp) -> tuple[UOp, UOp]:
        total = loops.load(d, position) + later
        return loops.store(memory, position, total), total * loops.load(x, position)

    def one_line(memory: UOp) -> tuple[UOp, ...]:
        return loops.loop(step, (memory, UOp.const(0, dtype)), one_step)[:1]

    results = loops.loop(line, [sums], one_line)
    return loops.renumber(UOp.sink(*results, arg=Signature("running_product_adjoint", 3, names)))
