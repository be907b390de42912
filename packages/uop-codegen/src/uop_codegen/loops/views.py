"""From a position that is affine in some ranges to the view of a tensor that shows its elements."""

from __future__ import annotations

from collections.abc import Sequence

from uop import dtypes
from uop.ir import Dim, Group, Ops, UOp, simplify, tensors
from uop.ir.algebra.polynomial import ONE, ZERO, Polynomial, without
from uop.ir.loops import TRUE
from uop.ir.node import as_node
from uop.ir.shapes import as_dim


def shape_of(ranges: Sequence[UOp]) -> tuple[Dim, ...]:
    return tuple(as_dim(scope.src[0]) for scope in ranges)


def view_at(flat: UOp, position: UOp, ranges: Sequence[UOp]) -> UOp | None:
    """The elements of `flat` at `position`, with an axis for each range.

    The axis of a range that the position does not use has size 1. No element appears twice.
    """
    found = _strides(Polynomial.of(position), ranges)
    if found is None:
        return None
    strides, offset = found
    # A stride divides those of the axes outside it.
    axes = sorted(
        strides, key=lambda r: sum(not divmod(x, strides[r])[1] for x in strides.values())
    )
    steps = [(strides[scope], scope.src[0]) for scope in axes]
    if not steps or steps[-1][0] - ONE:
        steps.append((ONE, as_node(1)))
    whole, starts = [], []
    outer = Polynomial.of(as_node(flat.shape[0]))
    for stride, size in steps:
        length, rest = divmod(outer, stride)
        start, offset = _divide(offset, stride)
        first, limit = start.node(dtypes.index), length.node(dtypes.index)
        if rest or simplify((first >= 0) & (first + size <= limit)) is not TRUE:
            return None
        whole.append(as_dim(limit))
        starts.append(as_dim(first))
        outer = stride
    sizes = [as_dim(size) for _, size in steps]
    part = tensors.reshape(
        tensors.shrink(tensors.reshape(flat, whole), starts, sizes), shape_of(axes)
    )
    part = tensors.permute(part, [axes.index(scope) for scope in ranges if scope in axes])
    return tensors.reshape(part, [as_dim(r.src[0]) if r in axes else 1 for r in ranges])


def _strides(
    position: Polynomial, ranges: Sequence[UOp]
) -> tuple[dict[UOp, Polynomial], Polynomial] | None:
    """The positive stride of each range that is used, and the offset. Both are known at launch."""
    strides: dict[UOp, Polynomial] = {}
    offset = ZERO
    for monomial, coefficient in position:
        scope = next((atom for atom in monomial if atom in ranges), None)
        factors = monomial if scope is None else without(monomial, (scope,)) or ()
        if not all(map(is_known_at_launch, factors)):
            return None
        term = Polynomial({factors: coefficient})
        if scope is None:
            offset += term
        else:
            strides[scope] = strides.get(scope, ZERO) + term
    return (strides, offset) if all(x.span()[0] > 0 for x in strides.values()) else None


def _divide(offset: Polynomial, stride: Polynomial) -> tuple[Polynomial, Polynomial]:
    if offset.is_constant and stride.is_constant:
        quotient, rest = divmod(offset.constant, stride.constant)
        return Polynomial.number(quotient), Polynomial.number(rest)
    return divmod(offset, stride)


def is_known_at_launch(node: UOp) -> bool:
    leaves = (Ops.CONST, Ops.VARIABLE, Ops.BIND)
    return all(x.op in leaves or x.op in Group.ELEMENTWISE for x in node.toposort())
