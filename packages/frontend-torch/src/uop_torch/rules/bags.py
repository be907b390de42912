"""Bags of embeddings: the sum, mean or maximum of each run of rows."""

from __future__ import annotations

import math
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop_tensor.graphs import ordering
from uop_tensor.graphs.arithmetic import binary, select
from uop_tensor.shapes import coordinates
from uop_torch.rules.indexing import embedding, index_add
from uop_torch.rules.operands import sizes, spread, wide
from uop_torch.rules.table import Call, rule

_SUM, _MEAN, _MAX = range(3)


@rule("_embedding_bag _embedding_bag_forward_only")
def bags(call: Call, weight: UOp, indices: UOp, starts: UOp, *settings: Any) -> list[UOp]:
    """The bags, and for the gradient: each index's bag, each bag's size, and each maximum's row."""
    _, mode, _, factors, has_end, padding = settings
    indices, starts = indices.cast(dtypes.int64), starts.cast(dtypes.int64)
    count, width = sizes(starts)[0] - has_end, sizes(weight)[1]
    places = tensors.iota(indices.shape[0]).cast(dtypes.int64)
    owners = (ordering.insertion_points(starts, places, is_right=True) - 1).maximum(0)
    # What is in no bag goes to one more, which is dropped.
    targets = indices.eq(padding).where(count, owners.minimum(count))
    rows = wide(embedding(call, weight, indices))
    rows = rows if factors is None else rows * spread(wide(factors), [1], rows)
    lengths = tensors.full(0, dtypes.int64, (count + 1, 1))
    lengths = index_add(call, lengths, 0, targets, UOp.const(1, dtypes.int64))
    shape = (count + 1, width)
    positions = spread(targets.cast(dtypes.index) * width, [1], rows) + coordinates(rows.shape, 1)
    op = Ops.MAX if mode == _MAX else Ops.ADD
    if mode == _MAX:  # PyTorch keeps the first row until another is greater, which no NaN is.
        openers = tensors.full(sizes(indices)[0], dtypes.int64, (count + 1,))
        openers = tensors.scatter(openers, targets.cast(dtypes.index), places, Ops.MIN)
        is_later = places > tensors.gather(openers, targets.cast(dtypes.index))
        rows = (rows.ne(rows) & spread(is_later, [1], rows)).where(-math.inf, rows)
    empty = tensors.full(tensors.identity_of(op, rows.dtype), rows.dtype, shape)
    result = tensors.scatter(empty, positions, rows, op)
    largest = tensors.flatten(lengths)
    if mode == _MEAN:
        result = binary(Ops.DIV, result, lengths.maximum(1).cast(result.dtype))
    if mode == _MAX:
        last = sizes(indices)[0] - 1
        is_largest = rows.eq(tensors.gather(result, positions)) | rows.ne(rows)
        tied = is_largest.where(spread(places, [1], rows), last)
        first = tensors.scatter(tensors.full(last, dtypes.int64, shape), positions, tied, Ops.MIN)
        largest = tensors.gather(indices, first.cast(dtypes.index).minimum(last).maximum(0))
        result, largest = (select(lengths > 0, x, 0) for x in (result, largest))
    traced = call.node.meta["val"]
    # PyTorch leaves out what its kernels would not need, and sizes some by all the starts.
    listed = 0 if statically_known_true(traced[1].shape[0] == 0) else sizes(owners)[0]
    is_cut = [statically_known_true(x.shape[0] == traced[0].shape[0]) for x in traced[2:]]
    kept = [count if each else sizes(starts)[0] for each in is_cut]
    others = map(_first_rows, (tensors.flatten(lengths), largest), kept)
    is_valid = (starts <= sizes(indices)[0]) & (starts.eq(0) | (coordinates(starts.shape, 0) > 0))
    message = "the offsets must start at 0, and not exceed the number of indices"
    result = call.checked(_first_rows(result, count), is_valid, "RuntimeError", message)
    return [result, _first_rows(owners, listed), *others]


def _first_rows(x: UOp, count: int) -> UOp:
    return tensors.shrink(x, [0] * len(x.shape), (count, *x.shape[1:]))
