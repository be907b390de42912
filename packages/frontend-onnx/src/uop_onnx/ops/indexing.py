"""Operators that choose elements by position or by value. An index out of range is an error."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop.ir import Ops, UOp, tensors
from uop_onnx.ops.shapes import along, axis_of
from uop_onnx.registry import Call, operator
from uop_onnx.scalars import scalar
from uop_onnx.values import Value, as_tensor
from uop_tensor.graphs import indexing
from uop_tensor.tensor import compute

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_COMBINERS = {"none": None, "add": Ops.ADD, "mul": Ops.MUL, "max": Ops.MAX, "min": Ops.MIN}


def _coordinates(x: Tensor, rank: int | None = None) -> list[Tensor]:
    """The positions along each of the first `rank` axes, shaped to broadcast with `x`."""
    return [
        uop.arange(size, device=x.device).reshape((size, *(1,) * (x.ndim - axis - 1)))
        for axis, size in enumerate(x.shape[:rank])
    ]


@operator("Gather", moves=True, raw=True)
def gather(data: Value, indices: Value, *, axis: int = 0, call: Call) -> Tensor:
    # A single index on the host gives a view.
    key = indices.item() if isinstance(indices, np.ndarray) and not indices.ndim else None
    x = as_tensor(data, call.device)
    return along(x, axis, as_tensor(indices, call.device) if key is None else key)


def _elements_key(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    if indices.ndim != x.ndim:
        raise ShapeError(f"the indices {indices.shape} need as many axes as the data {x.shape}")
    key = _coordinates(indices)
    key[axis_of(x, axis)] = indices
    return key


@operator("GatherElements", moves=True)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x[tuple(_elements_key(x, indices, axis))]


@operator("GatherND", moves=True)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    columns = uop.unstack(indices, axis=-1)
    return x[*_coordinates(columns[0], batch_dims), *columns]


def _scatter_graph(op: Ops | None, x: UOp, updates: UOp, *key: UOp) -> UOp:
    picked = indexing.pick(x.shape, dict(enumerate(key)), 0)
    if picked.positions.shape != updates.shape:
        raise ShapeError(f"the updates are {updates.shape}, not {picked.positions.shape}")
    return picked.guard(tensors.scatter(x, picked.positions, updates, op))


def _scatter(x: Tensor, key: list[Tensor], updates: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "mean":
        counts = _scatter(
            uop.ones_like(x, uop.int32), key, uop.ones_like(updates, uop.int32), "add"
        )
        wider = x.dtype if x.dtype.is_float else uop.int64
        total = _scatter(x.astype(wider), key, updates.astype(wider), "add")
        return (total / counts if x.dtype.is_float else total // counts).astype(x.dtype)
    op = _COMBINERS[reduction]
    return compute(lambda *graphs: _scatter_graph(op, *graphs), x, updates, *key)


@operator("Scatter", moves=True)
@operator("ScatterElements", moves=True)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return _scatter(x, _elements_key(x, indices, axis), updates, reduction)


@operator("ScatterND", moves=True)
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    if indices.shape[-1] == 0:  # Each update is of the whole tensor.
        first = uop.zeros(indices.shape[:-1], uop.int64, device=x.device)
        return _scatter(x[None], [first], updates, reduction)[0]
    return _scatter(x, list(uop.unstack(indices, axis=-1)), updates, reduction)


@operator("TensorScatter", moves=True)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    line = axis_of(cache, axis)
    key = _coordinates(update[(..., *(0,) * (update.ndim - line - 1))])
    if starts is not None:
        key[line] = key[line] + starts.reshape((-1, *(1,) * line))
    if mode == "circular":
        key[line] = key[line] % cache.shape[line]
    return _scatter(cache, key, update, "none")


@operator("OneHot", known=["depth"])
def one_hot(
    indices: Tensor, depth: float | list[float], values: Tensor, *, axis: int = -1
) -> Tensor:
    count = int(scalar(depth))
    chosen = indices.astype(uop.int64)[..., None]
    is_on = uop.where(chosen < 0, chosen + count, chosen) == uop.arange(count, device=chosen.device)
    return uop.moveaxis(uop.where(is_on, values[1], values[0]), -1, axis)


@operator("TopK", known=["k"])
def top_k(
    x: Tensor, k: int | list[int], *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    best = uop.topk(x, scalar(k), axis, largest=bool(largest))
    return best.values, best.indices


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    if x.ndim == 0:
        return uop.stack(uop.nonzero(x[None]))[:0]
    return uop.stack(uop.nonzero(x))


@operator("Compress", moves=True)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    (kept,) = uop.nonzero(condition)
    return x.reshape(-1)[kept] if axis is None else along(x, axis, kept)


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    if axis is None:
        x, axis = x.reshape(-1), 0
    slices = uop.moveaxis(x, axis, 0)
    found = uop.unique_all(_ranks(slices.reshape((len(slices), math.prod(slices.shape[1:])))))
    first, inverse, counts = found.indices, found.inverse_indices, found.counts
    if not sorted:
        order = uop.argsort(first)
        first, inverse, counts = first[order], uop.argsort(order)[inverse], counts[order]
    return along(x, axis, first), first, inverse, counts


def _ranks(rows: Tensor) -> Tensor:
    """For each row, a value that orders it as its elements do, the first foremost."""
    if rows.shape[1] == 1:
        return rows[:, 0]
    ranks = uop.zeros(len(rows), uop.int64, device=rows.device)
    for column in uop.unstack(rows, axis=1):
        paired = ranks * len(rows) + uop.unique_inverse(column).inverse_indices
        ranks = uop.unique_inverse(paired).inverse_indices
    return ranks
