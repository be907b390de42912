"""Writes, as the next version of a storage. The old version keeps its value."""

from __future__ import annotations

import functools
import operator

from uop.dtypes import DType, Kind
from uop.errors import DTypeError, ShapeError
from uop.ir import Group, Ops, UOp, tensors
from uop.ir.tensors import unshaped
from uop.runtime.device import MESH_JOINER
from uop_tensor import views
from uop_tensor.graphs.indexing import Picked
from uop_tensor.graphs.promotion import Operand, convert
from uop_tensor.shapes import Shape, number, shown, stretch
from uop_tensor.views import View

HAS_MEMORY = Group.UPDATE | {Ops.BUFFER, Ops.RESULT}
_KINDS = (Kind.BOOL, Kind.UNSIGNED, Kind.SIGNED, Kind.FLOAT)


def fit(value: Operand, dtype: DType, shape: Shape) -> UOp:
    """What is assigned, in the target's dtype and either 0-d or in the target's shape."""
    node = convert(value, dtype)
    extra = len(node.shape) - len(shape)
    if extra > 0 and all(number(size) == 1 for size in node.shape[:extra]):
        node = tensors.reshape(node, node.shape[extra:])
    return stretch(node, shape, "an assignment") if node.shape else node


def require_in_place(target: UOp, result: UOp) -> None:
    """As in NumPy, `a += b` may narrow its result, but not change its kind or broadcast `a`."""
    if _KINDS.index(result.dtype.kind) > _KINDS.index(target.dtype.kind):
        raise DTypeError(
            f"an operation in place cannot store its {result.dtype} result in a tensor of "
            f"{target.dtype}. Write a = a + b, or cast with astype."
        )
    if result.shape != target.shape and shown(result.shape) != shown(target.shape):
        raise ShapeError(
            f"an operation in place cannot store its result of shape {shown(result.shape)} in a "
            f"tensor of shape {shown(target.shape)}"
        )


def assign(base: UOp, view: View, value: UOp, device: str) -> UOp:
    """A sharded base keeps its placement, whether or not it has been computed."""
    positions = views.apply(tensors.positions_of(base), view)
    if 0 in positions.shape:
        return base
    if unshaped(positions).op is Ops.IOTA:
        # Nothing of the old value is left. It matters only as the memory to write into.
        old = unshaped(base)
        if old.op is Ops.ASSIGN and unshaped(old.src[1]).op is Ops.IOTA:
            base = tensors.reshape(old.src[0], base.shape)
        elif old.op not in HAS_MEMORY:
            new = tensors.reshape(tensors.expand(value, positions.shape), base.shape)
            return _in_place_of(base, new) if MESH_JOINER in device else new
    return tensors.assign(base, positions, value)


def _in_place_of(base: UOp, new: UOp) -> UOp:
    if base.op is Ops.SHARD:  # It says its placement, so the values before it can be dropped.
        return base.replace(src=(new, *base.src[1:]))
    return tensors.placed_like(new, base)


def scatter(base: UOp, view: View, picked: Picked, value: Operand, *, is_shared: bool) -> UOp:
    """The last write to a position wins."""
    positions = picked.positions
    new = fit(value, base.dtype, positions.shape)
    if view:
        positions = tensors.gather(views.apply(tensors.positions_of(base), view), positions)
    if is_shared and picked.checks:
        # Another library would see a write at a clamped position, and never the fault.
        flags = [tensors.reduce(ok, Ops.AND, range(len(ok.shape))) for ok, _ in picked.checks]
        new = functools.reduce(operator.and_, flags).where(new, tensors.gather(base, positions))
    return picked.guard(tensors.scatter(base, positions, new))


def is_one_value(shape: Shape, after: int) -> bool:
    """Whether a value is the same along a mask's selection, which `after` more axes follow."""
    return len(shape) <= after or shape[-after - 1] == 1


def masked(axes: list[int], place: int, old: UOp, mask: UOp, value: Operand) -> UOp:
    """`old`, with one value wherever a mask of its neighbouring `axes` is true.

    In the value's shape, the selection is one axis, at `place` among the others.
    """
    sizes = list(enumerate(old.shape))
    rest = [size for axis, size in sizes if axis not in axes]
    new = fit(value, old.dtype, (*rest[:place], 1, *rest[place:]))
    if new.shape:
        new = tensors.reshape(new, [1 if axis in axes else size for axis, size in sizes])
    mask = tensors.reshape(mask, [size if axis in axes else 1 for axis, size in sizes])
    return tensors.expand(mask, old.shape).where(tensors.expand(new, old.shape), old)
