"""The matrix product, as a sum over the last axis of a product of shape `(..., M, N, K)`."""

from __future__ import annotations

from uop import dtypes
from uop.errors import ShapeError
from uop.ir import Ops, UOp, tensors
from uop_tensor.graphs.arithmetic import binary
from uop_tensor.graphs.promotion import Operand
from uop_tensor.graphs.reductions import reduce
from uop_tensor.shapes import broadcast_shape, common_size, shown, stretch


def matmul(a: Operand, b: Operand) -> UOp:
    if not (isinstance(a, UOp) and isinstance(b, UOp) and a.shape and b.shape):
        first, second = (shown(getattr(x, "shape", ())) for x in (a, b))
        raise ShapeError(f"matmul cannot multiply {first} by {second}: use * for a scalar")
    rank = len(b.shape)
    inner = b.shape[-min(rank, 2)]
    depth = common_size(a.shape[-1], inner)
    if depth is None:
        is_transposed = rank > 1 and shown(a.shape[-1]) == shown(b.shape[-1])
        raise ShapeError(
            f"matmul cannot multiply {shown(a.shape)} by {shown(b.shape)}: "
            f"{shown(a.shape[-1])} != {shown(inner)}."
            + (" Transpose the second operand with .mT?" if is_transposed else "")
        )
    try:
        batch = broadcast_shape((a.shape[:-2], b.shape[:-2]), "it")
    except ShapeError as error:
        raise ShapeError(
            f"matmul cannot multiply {shown(a.shape)} by {shown(b.shape)}: {error}"
        ) from None

    # A vector has no axis of rows or columns, and nor has the result then.
    rows, columns = a.shape[-2:-1], b.shape[-1:] if rank > 1 else ()
    dtype = dtypes.promote(a.dtype, b.dtype)
    a, b = a.cast(dtype).cast(dtypes.widened(dtype)), b.cast(dtype).cast(dtypes.widened(dtype))
    if columns:
        b = tensors.permute(b, (*range(rank - 2), rank - 1, rank - 2))
    a = tensors.reshape(a, (*a.shape[:-1], *(1,) * len(columns), depth))
    b = tensors.reshape(b, (*b.shape[:-2], *(1,) * len(rows), *columns, depth))
    shape = (*batch, *rows, *columns, depth)
    product = binary(Ops.MUL, stretch(a, shape, "matmul"), stretch(b, shape, "matmul"))
    return reduce(product, Ops.ADD, (len(shape) - 1,)).cast(dtype)
