"""The derivative of each tensor-level op that is neither elementwise nor a `CALL`.

A rule takes the node, the slot of one source, and a cotangent of the node's shape. It gives a
cotangent of the source's shape, or `None` if the source has no influence.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from uop import dtypes
from uop.errors import GradientError
from uop.ir import Group, Ops, Transfer, UOp, tensors
from uop.ir.node import Dim
from uop.ir.shapes import as_dims, offsets_of
from uop.ir.tensors import unshaped
from uop_autodiff import scans
from uop_autodiff.elementwise import Cotangent
from uop_autodiff.sums import added_at, summed


def _unsupported(node: UOp, op: Ops | None = None) -> GradientError:
    name = node.op.name if op is None else f"{node.op.name} by {op.name}"
    return GradientError(f"{name} has no derivative. Detach its operand, if it needs no gradient.")


def _reshape(node: UOp, slot: int, d: UOp) -> UOp:
    return tensors.reshape(d, node.src[0].shape)


def _permute(node: UOp, slot: int, d: UOp) -> UOp:
    return tensors.permute(d, [node.arg.index(axis) for axis in range(len(node.arg))])


def _flip(node: UOp, slot: int, d: UOp) -> UOp:
    return tensors.flip(d, node.arg)


def _expand(node: UOp, slot: int, d: UOp) -> UOp:
    """Matmuls that share an operand share its `EXPAND`. Each stays a contraction of its own."""
    terms = [d]
    while terms[-1].op is Ops.ADD and terms[-1].src[0].shape == terms[-1].src[1].shape:
        terms[-1:] = reversed(terms[-1].src)
    products = [x for x in terms if x.op is Ops.MUL and all(f.op is Ops.EXPAND for f in x.src)]
    sums = [summed(term, node.arg) for term in (terms if products else [d])]
    return tensors.reshape(sum(sums[1:], sums[0]), node.src[0].shape)


def _pad(node: UOp, slot: int, d: UOp) -> UOp:
    return tensors.shrink(d, as_dims(offsets_of(node)), node.src[0].shape)


def _shrink(node: UOp, slot: int, d: UOp) -> UOp | None:
    x, offsets = node.src[0], as_dims(offsets_of(node))
    if 0 in node.shape:
        return None
    if all(step == 1 for step in node.arg):
        return tensors.pad(d, offsets, x.shape)
    positions = tensors.shrink(tensors.positions_of(x), offsets, node.shape, node.arg)
    return tensors.assign(tensors.zeros_like(x), positions, d)


def _window(node: UOp, slot: int, d: UOp) -> UOp | None:
    """A sum over groups of taps, in none of which two windows share an element."""
    x, (axis, stride, dilation) = node.src[0], node.arg
    count, taps = node.shape[axis : axis + 2]
    if 0 in node.shape:
        return None
    if not isinstance(taps, int):
        positions = node.replace(src=(tensors.positions_of(x), *node.src[1:]), dtype=dtypes.index)
        return added_at(tensors.zeros_like(x), positions, d)

    def at(*dims: Dim) -> tuple[Dim, ...]:
        return (*[0] * axis, *dims, *[0] * (len(x.shape) - axis - 1))

    def sized(*dims: Dim) -> tuple[Dim, ...]:
        return (*x.shape[:axis], *dims, *x.shape[axis + 1 :])

    width, parts = stride if dilation == 1 else 1, []
    d = d.cast(dtypes.widened(d.dtype))
    for first in range(0, taps, width):
        used = min(width, taps - first)
        group = tensors.shrink(d, at(0, first), sized(count, used))
        line = tensors.pad(group, at(0, 0), sized(count, stride))
        line = tensors.reshape(line, sized(count * stride))
        line = tensors.shrink(line, at(0), sized((count - 1) * stride + used))
        parts.append(tensors.pad(line, at(first * dilation), x.shape))
    return sum(parts[1:], parts[0]).cast(x.dtype)


def _reduce(node: UOp, slot: int, d: UOp) -> UOp | None:
    x, op, axes = node.src[0], node.arg.op, node.arg.axes
    if 0 in x.shape:
        return None

    def spread(reduced: UOp) -> UOp:
        kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return tensors.expand(tensors.reshape(reduced, kept), x.shape)

    if op is Ops.ADD:
        return spread(d)
    if op is Ops.MUL:
        return spread(d) * _product_of_others(x, axes)
    is_extreme = x.eq(spread(node)) | x.ne(x)
    return is_extreme.where(spread(d / summed(is_extreme.cast(x.dtype), axes)), 0.0)


def _product_of_others(x: UOp, axes: Sequence[int]) -> UOp:
    """From running products on either side. Dividing the whole would fail at a zero."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    order = [*others, *axes]
    ordered = tensors.permute(x, order)
    length = tensors.product(x.shape[axis] for axis in axes)
    lines = tensors.reshape(ordered, (*ordered.shape[: len(others)], length))
    last = len(others)
    after = tensors.flip(scans.product_before(tensors.flip(lines, [last]), last), [last])
    product = scans.product_before(lines, last) * after
    inverse = [order.index(axis) for axis in range(len(order))]
    return tensors.permute(tensors.reshape(product, ordered.shape), inverse)


def _scan(node: UOp, slot: int, d: UOp) -> UOp | None:
    op, axes = node.arg.op, node.arg.axes
    if 0 in node.shape:
        return None
    if op is Ops.ADD:
        return tensors.flip(tensors.scan(tensors.flip(d, axes), Ops.ADD, axes[0]), axes)
    return scans.of_product(node, d) if op is Ops.MUL else scans.of_extreme(node, d)


def is_whole(update: UOp) -> bool:
    """Whether it writes each element, in order."""
    positions = unshaped(update.src[1])
    return positions.op is Ops.IOTA and positions.shape == update.shape


def _update(node: UOp, slot: int, d: UOp) -> UOp | None:
    base, positions, value = node.src
    if node.arg not in (None, Ops.ADD):
        raise _unsupported(node, node.arg)
    if slot == 0:
        if node.arg is Ops.ADD:
            return d
        return None if is_whole(node) else node.replace(src=(d, positions, UOp.const(0, d.dtype)))
    taken = tensors.reshape(d, positions.shape) if is_whole(node) else tensors.gather(d, positions)
    if node.op is Ops.SCATTER and node.arg is None:
        writers = tensors.positions_of(positions)
        nobody = tensors.full(0, dtypes.index, base.shape)
        last = tensors.gather(tensors.scatter(nobody, positions, writers), positions)
        taken = last.eq(writers).where(taken, 0.0)
    return taken if value.shape else summed(taken, range(len(taken.shape)))


def _check(node: UOp, slot: int, d: UOp) -> UOp:
    """The gradient of a value that is at fault raises the same error."""
    return node.replace(src=(d, node.src[1]))


def _copy(node: UOp, slot: int, d: UOp) -> UOp:
    return UOp(Ops.COPY, d.dtype, (d,), Transfer(node.arg.target, node.arg.source))


_RULES: dict[Ops, Callable[[UOp, int, UOp], UOp | None]] = {
    Ops.RESHAPE: _reshape,
    Ops.PERMUTE: _permute,
    Ops.FLIP: _flip,
    Ops.EXPAND: _expand,
    Ops.PAD: _pad,
    Ops.SHRINK: _shrink,
    Ops.WINDOW: _window,
    Ops.REDUCE: _reduce,
    Ops.SCAN: _scan,
    Ops.CHECK: _check,
    Ops.COPY: _copy,
    **dict.fromkeys(Group.UPDATE, _update),
    **dict.fromkeys(Group.HINT | {Ops.SHARD}, lambda node, slot, d: d),
}

_ONE_TO_ONE = Group.HINT | {Ops.SHARD, Ops.RESHAPE, Ops.PERMUTE, Ops.FLIP}
"""Ops whose rule also moves the condition under which a cotangent is live."""


def pull_back(node: UOp, slot: int, cotangent: Cotangent) -> Cotangent | None:
    rule = _RULES.get(node.op)
    if rule is None:
        raise _unsupported(node)
    value = rule(node, slot, cotangent.value)
    if value is None:
        return None
    if node.op in _ONE_TO_ONE and cotangent.live is not None:
        return Cotangent(value, rule(node, slot, tensors.expand(cotangent.live, node.shape)))
    return Cotangent(value)
