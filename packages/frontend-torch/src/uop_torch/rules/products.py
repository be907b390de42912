"""Matrix products, and distances between rows."""

from __future__ import annotations

import math

from uop import dtypes
from uop.ir import Ops, UOp, formulas, tensors
from uop_tensor.graphs.arithmetic import binary, unary
from uop_tensor.graphs.contraction import matmul
from uop_tensor.shapes import coordinates
from uop_torch.rules.operands import sizes, total, wide
from uop_torch.rules.pointwise import scaled
from uop_torch.rules.table import Call, rule


@rule("mm bmm mv dot")
def multiply(call: Call, a: UOp, b: UOp) -> UOp:
    return matmul(a, b)


@rule("addmm baddbmm addmv")
def multiply_and_add(call: Call, bias: UOp, a: UOp, b: UOp, beta: float, alpha: float) -> UOp:
    """If `beta` is 0, not even a NaN of the bias is added. The same goes for `alpha`."""
    product = matmul(wide(a), wide(b))
    product = tensors.zeros_like(product) if alpha == 0 else scaled(product, alpha)
    return product if beta == 0 else binary(Ops.ADD, product, scaled(wide(bias), beta))


def _lengths(differences: UOp, p: float) -> UOp:
    size, last = abs(wide(differences)), [len(differences.shape) - 1]
    if p == 0:
        return total(size.ne(0).cast(size.dtype), last)
    if p == math.inf:
        return tensors.reduce(size, Ops.MAX, last).maximum(0)
    powers = total(formulas.power(size, UOp.const(p, size.dtype)), last)
    return formulas.power(powers, UOp.const(1 / p, size.dtype))


@rule("_cdist_forward")
def distances(call: Call, a: UOp, b: UOp, p: float, mode: int | None) -> UOp:
    rows = tensors.reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    columns = tensors.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return _lengths(binary(Ops.SUB, rows, columns), p)


@rule("_pdist_forward")
def distances_within(call: Call, x: UOp, p: float) -> UOp:
    """Between rows `i < j`, in row-major order. Counted from the end, row `r` has `r` pairs."""
    count, width = sizes(x)
    shape = (count * (count - 1) // 2, width)
    left = shape[0] - 1 - coordinates(shape, 0)
    root = unary(Ops.SQRT, (left * 8 + 1).cast(dtypes.float64))
    row = ((root + 1) / 2).cast(dtypes.int64).cast(dtypes.index)
    ends = (count - 1 - row, count - 1 - (left - row * (row - 1) // 2))
    first, second = (
        tensors.gather(x, end.minimum(count - 1).maximum(0) * width + coordinates(shape, 1))
        for end in ends
    )
    return _lengths(first - second, p)
