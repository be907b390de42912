"""Bags of embeddings: the sum, mean or maximum of each run of rows."""

from __future__ import annotations

from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop_tensor.graphs import ordering
from uop_tensor.graphs.arithmetic import binary, select
from uop_tensor.shapes import coordinates
from uop_torch.rules.indexing import embedding, index_add
from uop_torch.rules.table import Call, rule, sizes, spread, wide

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
    lengths = index_add(call, lengths, targets, UOp.const(1, dtypes.int64))
    shape = (count + 1, width)
    positions = spread(targets.cast(dtypes.index) * width, [1], rows) + coordinates(rows.shape, 1)
    op = Ops.MAX if mode == _MAX else Ops.ADD
    empty = tensors.full(tensors.identity_of(op, rows.dtype), rows.dtype, shape)
    result = tensors.scatter(empty, positions, rows, op)
    largest = lengths
    if mode == _MEAN:
        result = binary(Ops.DIV, result, lengths.maximum(1).cast(result.dtype))
    if mode == _MAX:
        last = sizes(indices)[0] - 1
        tied = rows.eq(tensors.gather(result, positions)).where(spread(places, [1], rows), last)
        first = tensors.scatter(tensors.full(last, dtypes.int64, shape), positions, tied, Ops.MIN)
        largest = tensors.gather(indices, first.cast(dtypes.index).minimum(last).maximum(0))
        result, largest = (select(lengths > 0, x, 0) for x in (result, largest))
    traced = call.node.meta["val"]
    # PyTorch leaves out what its kernels would not need, and sizes some by all the starts.
    listed = 0 if statically_known_true(traced[1].shape[0] == 0) else sizes(owners)[0]
    is_cut = statically_known_true(traced[2].shape[0] == traced[0].shape[0])
    lengths = _first_rows(tensors.flatten(lengths), count if is_cut else sizes(starts)[0])
    largest = _first_rows(largest, count) if mode == _MAX else lengths
    return [_first_rows(result, count), _first_rows(owners, listed), lengths, largest]


def _first_rows(x: UOp, count: int) -> UOp:
    return tensors.shrink(x, [0] * len(x.shape), (count, *x.shape[1:]))
