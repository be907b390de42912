"""Reads and writes at positions that tensors give.

An index is clamped before it is used, so none touches memory outside its tensor, and one that was
out of range makes the call raise `IndexError`. A write with such an index changes no argument.
Only `x[i]` and its writes wrap a negative index.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop_tensor.graphs import indexing
from uop_tensor.graphs.arithmetic import binary, select
from uop_tensor.shapes import coordinates
from uop_torch.rules.operands import Operand, all_of, at_least_1d, axis_of, sizes, typed, wide
from uop_torch.rules.pointwise import scaled
from uop_torch.rules.table import Call, rule, written_by

Indices = Sequence[UOp | None]
_COMBINERS = {"sum": Ops.ADD, "mean": Ops.ADD, "prod": Ops.MUL, "amax": Ops.MAX, "amin": Ops.MIN}
_ON_BOOLEANS = {Ops.ADD: Ops.OR, Ops.MAX: Ops.OR, Ops.MUL: Ops.AND, Ops.MIN: Ops.AND}


class _Access:
    """Turns indices into positions in one tensor, and remembers what must be checked."""

    def __init__(self, call: Call, x: UOp, *, wraps: bool = False) -> None:
        self._call, self._shape, self._wraps = call, sizes(at_least_1d(x)), wraps
        self._checks: list[UOp] = []

    def _clamped(self, given: UOp, axis: int) -> UOp:
        index, size = given.cast(dtypes.index), self._shape[axis]
        if size == 0 and 0 not in given.shape:
            raise IndexError(f"{self._call.node.target}: an empty axis has no index")
        self._checks.append((index >= (-size if self._wraps else 0)) & (index < size))
        if self._wraps and index.bounds.low < 0:
            index = (index < 0).where(index.minimum(0) + size, index)
        return index.minimum(size - 1).maximum(0)

    def picked(self, indices: Indices) -> UOp:
        """As `x[indices]`. The indices' axes come first, unless they replace neighbours."""
        arrays = {n: self._clamped(x, n) for n, x in enumerate(indices) if x is not None}
        first, last = min(arrays), max(arrays)
        place = first if last - first + 1 == len(arrays) else 0
        return indexing.pick(self._shape, arrays, place).positions

    def lines(self, axis: int, index: UOp) -> UOp:
        """As `gather`: each element's own coordinates, but for one axis."""
        index = at_least_1d(index)
        terms = [
            (self._clamped(index, axis) if other == axis else coordinates(index.shape, other))
            * math.prod(self._shape[other + 1 :])
            for other in range(len(self._shape))
        ]
        return sum(terms[1:], terms[0])

    def checked(self, x: UOp) -> UOp:
        for ok in self._checks:
            x = self._call.checked(x, ok, "IndexError", "an index is out of range")
        return x

    def read(self, x: UOp, positions: UOp) -> UOp:
        if 0 in positions.shape:
            return tensors.full(0, x.dtype, positions.shape)
        return self.checked(tensors.gather(x, positions))

    def write(self, x: UOp, positions: UOp, new: UOp, op: Ops | None) -> UOp:
        if 0 in positions.shape:
            return x
        x = x if op is None else wide(x)
        op = _ON_BOOLEANS[op] if op and x.dtype.is_bool else op
        new = tensors.reshape(new, new.shape[max(len(new.shape) - len(positions.shape), 0) :])
        new = tensors.expand(new.cast(x.dtype), positions.shape)
        if written_by(self._call.node.graph):
            # The caller would see a write at a clamped position after the error.
            idle = tensors.gather(x, positions) if op is None else tensors.identity_of(op, x.dtype)
            for ok in self._checks:
                new = new if ok.bounds.low else select(all_of(ok), new, idle)
        return self.checked(tensors.scatter(x, positions, new, op))


def _masks(node: Node) -> list[bool]:
    indices: Any = node.args[1]
    return [x.meta["val"].dtype in (torch.bool, torch.uint8) for x in indices if x is not None]


def _has_no_mask(node: Node) -> bool:
    """What a mask selects has a size that depends on data."""
    return not any(_masks(node))


def _needs_no_size(node: Node) -> bool:
    new: Any = node.args[2]
    return _has_no_mask(node) or (_masks(node) == [True] and new.meta["val"].ndim == 0)


@rule("index.Tensor", only_if=_has_no_mask)
def index(call: Call, x: UOp, indices: Indices) -> UOp:
    access = _Access(call, x, wraps=True)
    return access.read(x, access.picked(indices))


@rule("_unsafe_index.Tensor", only_if=_has_no_mask)
def trusted_index(call: Call, x: UOp, indices: Indices) -> UOp:
    return tensors.gather(x, _Access(call, x, wraps=True).picked(indices))


@rule("index_put _unsafe_index_put", only_if=_needs_no_size)
def index_put(call: Call, x: UOp, indices: Indices, new: UOp, accumulate: bool) -> UOp:
    if _has_no_mask(call.node):
        access = _Access(call, x, wraps=True)
        return access.write(x, access.picked(indices), new, Ops.ADD if accumulate else None)
    first, mask = next((axis, y) for axis, y in enumerate(indices) if y is not None)
    mask = tensors.reshape(mask, (*mask.shape, *(1,) * (len(x.shape) - first - len(mask.shape))))
    new = new.cast(x.dtype)
    return select(mask, binary(Ops.ADD, x, new) if accumulate else new, x)


@rule("index_select")
def index_select(call: Call, x: UOp, dim: int, index: UOp) -> UOp:
    access = _Access(call, x)
    found = access.read(x, access.picked([*[None] * axis_of(x, dim), at_least_1d(index)]))
    return found if x.shape else tensors.reshape(found, ())


def _write_slices(call: Call, x: UOp, dim: int, index: UOp, new: UOp, op: Ops | None) -> UOp:
    access = _Access(call, x)
    return access.write(x, access.picked([*[None] * axis_of(x, dim), index]), new, op)


@rule("index_add")
def index_add(call: Call, x: UOp, dim: int, index: UOp, new: UOp, alpha: float = 1) -> UOp:
    return _write_slices(call, x, dim, at_least_1d(index), scaled(wide(new), alpha), Ops.ADD)


@rule("index_copy")
def index_copy(call: Call, x: UOp, dim: int, index: UOp, new: UOp) -> UOp:
    return _write_slices(call, x, dim, at_least_1d(index), new, None)


@rule("embedding")
def embedding(call: Call, weight: UOp, index: UOp, *_: Any) -> UOp:
    access = _Access(call, weight)
    return access.read(weight, access.picked([index]))


@rule("embedding_dense_backward")
def embedding_backward(
    call: Call, grad: UOp, index: UOp, rows: int, padding: int, by_frequency: bool
) -> UOp:
    grad = wide(grad)
    column = tensors.reshape(index.cast(dtypes.int64), (*index.shape, 1))
    if by_frequency:
        counts = tensors.full(0, grad.dtype, (rows,))
        counts = index_add(call, counts, 0, column, UOp.const(1, grad.dtype))
        grad = binary(Ops.DIV, grad, embedding(call, counts, column))
    grad = select(column.eq(padding), 0.0, grad) if padding >= 0 else grad
    return index_add(call, tensors.full(0, grad.dtype, (rows, grad.shape[-1])), 0, index, grad)


@rule("gather")
def gather(call: Call, x: UOp, dim: int, index: UOp, sparse: bool) -> UOp:
    access = _Access(call, x)
    return tensors.reshape(access.read(x, access.lines(axis_of(x, dim), index)), index.shape)


def _scattered(call: Call, x: UOp, dim: int, index: UOp, source: Operand, op: Ops | None) -> UOp:
    if 0 in index.shape:
        return x
    access, new = _Access(call, x), typed(source, x.dtype)
    positions = access.lines(axis_of(x, dim), index)
    new = tensors.shrink(new, [0] * len(new.shape), positions.shape) if new.shape else new
    return access.write(x, positions, new, op)


@rule("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(
    call: Call, x: UOp, dim: int, index: UOp, source: Operand, combiner: str | None = None
) -> UOp:
    op = {None: None, "add": Ops.ADD, "multiply": Ops.MUL}[combiner]
    return _scattered(call, x, dim, index, source, op)


@rule("scatter_add")
def scatter_add(call: Call, x: UOp, dim: int, index: UOp, source: UOp) -> UOp:
    return _scattered(call, x, dim, index, source, Ops.ADD)


@rule("scatter_reduce.two")
def scatter_reduce(
    call: Call, x: UOp, dim: int, index: UOp, source: UOp, combiner: str, include_self: bool
) -> UOp:
    op = _COMBINERS[combiner]
    if not include_self:
        x = _scattered(call, x, dim, index, tensors.identity_of(op, x.dtype), None)
    result = _scattered(call, x, dim, index, source, op)
    if combiner != "mean":
        return result
    counts = tensors.full(int(include_self), dtypes.int64, x.shape)
    counts = _scattered(call, counts, dim, index, 1, Ops.ADD).maximum(1).cast(result.dtype)
    return binary(Ops.DIV if x.dtype.is_float else Ops.FLOORDIV, result, counts)


@rule("masked_scatter")
def masked_scatter(call: Call, x: UOp, mask: UOp, source: UOp) -> UOp:
    shape = binary(Ops.EQ, mask.cast(x.dtype), x).shape
    flags, available = tensors.flatten(tensors.expand(mask, shape)), math.prod(sizes(source))
    seen = tensors.scan(flags.cast(dtypes.int64), Ops.ADD, 0)
    result = tensors.expand(x, shape)
    if available:
        places = (seen.cast(dtypes.index) - 1).minimum(available - 1).maximum(0)
        result = select(mask, tensors.reshape(tensors.gather(source, places), shape), x)
    return call.checked(result, seen <= available, "RuntimeError", "the source is too short")
