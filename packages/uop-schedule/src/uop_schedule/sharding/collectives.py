"""The nodes that change a value's layout. Each takes a part for every member, and gives one.

A source of a collective is evaluated on the member whose place it has, and that of a `COPY` on the
first member of its tag. A tag also has the name that a profile shows.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from uop import dtypes
from uop.ir import Ops, Transfer, UOp, tensors
from uop.ir.args import Portion
from uop.ir.tensors import unshaped
from uop.runtime.device import ALIGNMENT
from uop.runtime.meshes.mesh import Mesh
from uop_schedule.sharding.layouts import Cut, coordinates, numbers, part_shape, replaced, sliced

Parts = Sequence[UOp]
_TWO_STEPS = 64 << 10
"""From this many bytes, an all-reduce by kernels is worth a reduce-scatter and an all-gather."""


class Collectives:
    def __init__(self, mesh: Mesh) -> None:
        self._names, self._transport = mesh.names, mesh.transport
        self._members = range(len(mesh.names))

    def recut(self, parts: Parts, own: Cut, wanted: Cut) -> Parts:
        """Each member is sent just the elements that it lacks."""
        kind = "halo" if own.axis == wanted.axis else "all-to-all"
        results = []
        for target, (low, high) in enumerate(wanted.spans):
            pieces = []
            for source, (part, (first, last)) in enumerate(zip(parts, own.spans, strict=True)):
                span = (low, high)
                if own.axis == wanted.axis:
                    span = (max(low, first) - first, min(high, last) - first)
                if span[0] < span[1] and first < last:
                    pieces.append(
                        self._sent(sliced(part, wanted.axis, *span), source, target, kind)
                    )
            results.append(_joined(pieces, own.axis) if pieces else None)
        some = next((part for part in results if part is not None), parts[0])
        return [sliced(some, wanted.axis, 0, 0) if part is None else part for part in results]

    def _sent(self, x: UOp, source: int, target: int, kind: str) -> UOp:
        if source == target:
            return x
        transfer, flat = Transfer(self._names[source], self._names[target]), _on_the_wire(x)
        return _like(UOp(Ops.COPY, flat.dtype, (flat,), transfer, (source, target, kind)), x)

    def all_gather(self, parts: Parts, axis: int, kind: str) -> UOp:
        if len(parts) == 1:
            return parts[0]
        rows = self._rows(parts, kind)
        if len({part.shape for part in parts}) > 1:
            whole = _joined(
                [_row(rows, k, x) for k, x in enumerate(parts) if 0 not in x.shape], axis
            )
        else:
            shape = parts[0].shape
            stack = sliced(rows, 1, 0, math.prod(numbers(shape))).cast(parts[0].dtype)
            stack = tensors.reshape(stack, (len(parts), *shape))
            if any(size != 1 for size in shape[:axis]):
                order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
                stack = tensors.permute(stack, order)
            whole = tensors.reshape(stack, replaced(shape, axis, shape[axis] * len(parts)))
        return whole if unshaped(whole) is rows else UOp(Ops.CONTIGUOUS, whole.dtype, (whole,))

    def _rows(self, parts: Parts, kind: str) -> UOp:
        """A matrix with a part at the start of each row. Rows are aligned as views must be."""
        flat = tuple(map(_on_the_wire, parts))
        unit = ALIGNMENT // flat[0].dtype.itemsize
        stride = -(-max(numbers([x.shape[0] for x in flat])) // unit) * unit
        return UOp(Ops.ALL_GATHER, flat[0].dtype, flat, stride, kind)

    def all_reduce(self, parts: Parts, op: Ops) -> UOp:
        if len(parts) == 1:
            return parts[0]
        flat = tuple(map(_on_the_wire, parts))
        dtype, (count,) = flat[0].dtype, numbers(flat[0].shape)
        if self._transport.reduces(op, dtype):
            return _like(UOp(Ops.ALL_REDUCE, dtype, flat, op, "all-reduce"), parts[0])
        if len(parts) > 2 and count * dtype.itemsize >= _TWO_STEPS:
            totals = self.reduce_scatter(flat, op, Cut.even(0, count, len(parts)), "all-reduce")
            return _like(self.all_gather(totals, 0, "all-reduce"), parts[0])
        rows = self._rows(parts, "all-reduce")
        return _combined([_row(rows, member, x) for member, x in enumerate(parts)], op)

    def reduce_scatter(self, parts: Parts, op: Ops, cut: Cut, kind: str) -> Parts:
        """The cut tiles its axis."""
        if len(parts) > 1 and self._transport.reduces(op, dtypes.stored(parts[0].dtype)):
            return self._native_reduce_scatter(parts, op, cut, kind)
        # A term is stored once, and not computed again for each piece of it.
        terms = [UOp(Ops.CONTIGUOUS, x.dtype, (x,)) for x in parts]
        results = []
        for target, span in enumerate(cut.spans):
            pieces = [sliced(x, cut.axis, *span) for x in terms]
            if span != (0, 0):
                pieces = [self._sent(x, source, target, kind) for source, x in enumerate(pieces)]
            results.append(_combined(pieces, op))
        return results

    def _native_reduce_scatter(self, parts: Parts, op: Ops, cut: Cut, kind: str) -> Parts:
        shape = numbers(parts[0].shape)
        order = [cut.axis, *(axis for axis in range(len(shape)) if axis != cut.axis)]
        flat = tuple(_on_the_wire(tensors.permute(x, order)) for x in parts)
        row = math.prod(shape) // shape[cut.axis]
        counts = tuple(row * (high - low) for low, high in itertools.pairwise(cut.bounds))
        results = []
        for member in self._members:
            own = part_shape(shape, cut, member)
            node = UOp(Ops.REDUCE_SCATTER, flat[0].dtype, flat, Portion(op, counts, member), kind)
            node = tensors.reshape(node.cast(parts[0].dtype), [own[axis] for axis in order])
            results.append(tensors.permute(node, [order.index(n) for n in range(len(order))]))
        return results


def _on_the_wire(x: UOp) -> UOp:
    count = math.prod(numbers(x.shape))
    return tensors.reshape(x.cast(dtypes.stored(x.dtype)), (count,))


def _like(flat: UOp, x: UOp) -> UOp:
    return tensors.reshape(flat.cast(x.dtype), x.shape)


def _row(rows: UOp, member: int, x: UOp) -> UOp:
    return _like(tensors.shrink(rows, (member, 0), (1, math.prod(numbers(x.shape)))), x)


def _combined(terms: Parts, op: Ops) -> UOp:
    """In the order of the members, so that all of them get the same bits."""
    return functools.reduce(lambda a, b: a.apply(op, a, b), terms)


def _joined(pieces: Parts, axis: int) -> UOp:
    """Pieces are selected, never added, which would lose the sign of -0.0."""
    while len(pieces) > 1:
        pairs = [_join(a, b, axis) for a, b in zip(pieces[::2], pieces[1::2], strict=False)]
        pieces = [*pairs, *pieces[2 * len(pairs) :]]
    return pieces[0]


def _join(a: UOp, b: UOp, axis: int) -> UOp:
    seam, origin = a.shape[axis], (0,) * len(a.shape)
    shape = replaced(a.shape, axis, seam + b.shape[axis])
    first, second = (
        tensors.pad(a, origin, shape),
        tensors.pad(b, replaced(origin, axis, seam), shape),
    )
    return (coordinates(shape, axis) < seam).where(first, second)
