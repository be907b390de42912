"""Builders for tensor-level nodes.

They trust their arguments: a frontend checks the user's, and `verify` checks a graph. A movement
that changes nothing returns its source.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.errors import ShapeError
from uop.ir.args import BufferId, Callee, Fault, Math, Reduction, Window
from uop.ir.node import Dim, UOp, as_node
from uop.ir.ops import Group, Ops
from uop.settings import current_options

__all__ = [
    "assign",
    "call",
    "expand",
    "flatten",
    "flip",
    "full",
    "gather",
    "iota",
    "pad",
    "permute",
    "reduce",
    "reshape",
    "scan",
    "scatter",
    "shrink",
]

MAX_RANK = 64
_RESHAPE = Ops.RESHAPE  # Read at every launch, and a global is faster than a member of an enum.


def product(dims: Iterable[Dim]) -> Dim:
    """The number of elements in a shape."""
    constant = 1
    symbolic: UOp | None = None
    for dim in dims:
        if isinstance(dim, UOp):
            symbolic = dim if symbolic is None else symbolic * dim
        else:
            constant *= dim
    if symbolic is None or constant == 0:
        return constant
    return symbolic if constant == 1 else symbolic * constant


def require_countable(nodes: Iterable[UOp]) -> None:
    """Refuse a graph that has a tensor whose positions an index cannot hold."""
    for node in nodes:
        if node.op in Group.MOVEMENT:
            count = math.prod(size for size in node.shape if isinstance(size, int) and size)
            if count > dtypes.index.max:
                raise ShapeError(f"a tensor of shape {node.shape} has over 2**63 elements")


def identity_of(op: Ops, dtype: DType) -> Scalar:
    """What a reduction of no elements gives."""
    if op is Ops.MAX or op is Ops.MIN:
        return dtype.convert(dtype.min if op is Ops.MAX else dtype.max)
    return dtype.convert({Ops.MUL: 1, Ops.AND: -1}.get(op, 0))


def neutral_of(op: Ops, dtype: DType) -> Scalar:
    """The operand that leaves every other exactly as it is, even -0.0."""
    return -0.0 if op is Ops.ADD and dtype.is_float else identity_of(op, dtype)


def buffer(number: int, device: str, dtype: DType, size: Dim) -> UOp:
    return UOp(Ops.BUFFER, dtype, (as_node(size),), BufferId(number, device))


def bind(variable: UOp, value: Scalar) -> UOp:
    return UOp(Ops.BIND, variable.dtype, (variable, UOp.const(value, variable.dtype)))


def iota(size: Dim) -> UOp:
    return UOp(Ops.IOTA, dtypes.index, (as_node(size),))


def reshape(x: UOp, shape: Sequence[Dim]) -> UOp:
    if x.op is Ops.RESHAPE and x.shape != tuple(shape):
        x = x.src[0]
    if x.shape == tuple(shape):
        return x
    if len(shape) > MAX_RANK:  # A graph gains axes here, but for the one of a window.
        raise ShapeError(f"a tensor has at most {MAX_RANK} axes, and this one needs {len(shape)}")
    return UOp(Ops.RESHAPE, x.dtype, (x, *map(as_node, shape)))


def unshaped(node: UOp) -> UOp:
    """The node under any reshapes, whose memory this one can share."""
    while node.op is _RESHAPE:
        node = node.src[0]
    return node


def flatten(x: UOp) -> UOp:
    if x.op is Ops.RESHAPE and len(x.src[0].shape) == 1:
        return x.src[0]
    return reshape(x, (product(x.shape),))


def permute(x: UOp, order: Sequence[int]) -> UOp:
    if tuple(order) == tuple(range(len(order))):
        return x
    return UOp(Ops.PERMUTE, x.dtype, (x,), tuple(order))


def expand(x: UOp, shape: Sequence[Dim]) -> UOp:
    """Broadcast as NumPy does."""
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    axes = tuple([axis for axis, size in enumerate(shape) if x.shape[axis] != size])
    return UOp(Ops.EXPAND, x.dtype, (x, *map(as_node, shape)), axes) if axes else x


def full(value: Scalar, dtype: DType, shape: Sequence[Dim]) -> UOp:
    return expand(UOp.const(value, dtype), shape)


def zeros_like(x: UOp) -> UOp:
    return full(0, x.dtype, x.shape)


def pad(x: UOp, offsets: Sequence[Dim], shape: Sequence[Dim]) -> UOp:
    """Place `x` at `offsets` among zeros of the given shape."""
    if x.shape == tuple(shape):
        return x
    return UOp(Ops.PAD, x.dtype, (x, *map(as_node, offsets), *map(as_node, shape)))


def shrink(
    x: UOp, offsets: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[int] | None = None
) -> UOp:
    """The elements at `offset + step * i` on each axis. Steps are positive."""
    if x.shape == tuple(shape):
        return x
    src = (x, *map(as_node, offsets), *map(as_node, shape))
    return UOp(Ops.SHRINK, x.dtype, src, tuple(steps or (1,) * len(shape)))


def flip(x: UOp, axes: Iterable[int]) -> UOp:
    axes = tuple(sorted(axes))
    return UOp(Ops.FLIP, x.dtype, (x,), axes) if axes else x


def windows(x: UOp, window: Window, count: Dim, taps: Dim) -> UOp:
    """`x` with one axis turned into two: sliding windows, and the taps of each."""
    shape = (*x.shape[: window.axis], count, taps, *x.shape[window.axis + 1 :])
    return UOp(Ops.WINDOW, x.dtype, (x, *map(as_node, shape)), window)


def reduce(x: UOp, op: Ops, axes: Iterable[int]) -> UOp:
    """Reduce over `axes`, which the result does not have."""
    axes = tuple(sorted(axes))
    return UOp(Ops.REDUCE, x.dtype, (x,), Reduction(op, axes)) if axes else x


def _strictness(x: UOp, op: Ops | None) -> Math | None:
    """The tag that keeps floats combining in order. No pass sees the option: it is in the graph."""
    is_strict = op is not None and x.dtype.is_float and current_options().math == "strict"
    return Math.STRICT if is_strict else None


def scan(x: UOp, op: Ops, axis: int) -> UOp:
    return UOp(Ops.SCAN, x.dtype, (x,), Reduction(op, (axis,)), _strictness(x, op))


def gather(x: UOp, positions: UOp) -> UOp:
    """The elements of `x` at row-major positions, which must be in range."""
    return UOp(Ops.GATHER, x.dtype, (flatten(x), positions))


def positions_of(x: UOp) -> UOp:
    """Each element's row-major position. A view of it says where that view of `x` writes."""
    return reshape(iota(flatten(x).shape[0]), x.shape)


def assign(x: UOp, positions: UOp, value: UOp) -> UOp:
    """`x` with `value` at row-major positions, which are distinct and in range."""
    return reshape(UOp(Ops.ASSIGN, x.dtype, (flatten(x), positions, value)), x.shape)


def scatter(x: UOp, positions: UOp, value: UOp, op: Ops | None = None) -> UOp:
    """As `assign`, but positions may repeat: the last wins, or `op` combines them in order."""
    src = (flatten(x), positions, value)
    return reshape(UOp(Ops.SCATTER, x.dtype, src, op, _strictness(x, op)), x.shape)


def placed_like(x: UOp, other: UOp) -> UOp:
    """`x`, split as a tensor of the same shape is. The other's values do not matter."""
    return UOp(Ops.SHARD, x.dtype, (x, UOp(Ops.DETACH, other.dtype, (other,))))


def check(x: UOp, flag: UOp, faults: Fault | tuple[Fault, ...]) -> UOp:
    """`x`, whose readers raise a fault if a 0-d flag says so.

    A boolean flag is false for its one fault. An int32 flag is the number of a fault, from 1, or 0.
    """
    return UOp(Ops.CHECK, x.dtype, (x, flag), faults)


def fault_of(faults: Fault | tuple[Fault, ...], flag: Scalar) -> Fault | None:
    """What a `CHECK` with this argument raises when its flag has this value."""
    if isinstance(faults, Fault):
        return None if flag else faults
    return faults[int(flag) - 1] if flag else None


def call(
    kernel: UOp, buffers: Sequence[UOp], scalars: Sequence[UOp] = (), *, writes: Sequence[int]
) -> tuple[UOp, ...]:
    """Run a kernel on tensors, and give the new version of each one that it writes."""
    src = (*map(flatten, buffers), *scalars)
    node = UOp(Ops.CALL, dtypes.void, src, Callee(kernel, tuple(writes)))
    return tuple(
        reshape(UOp(Ops.RESULT, buffers[slot].dtype, (node,), slot), buffers[slot].shape)
        for slot in writes
    )
