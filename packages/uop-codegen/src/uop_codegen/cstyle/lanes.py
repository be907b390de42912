"""Ops that move values between lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from uop.dtypes import DType
from uop.ir import Ops, UOp
from uop_codegen.cstyle.arithmetic import apply, convert
from uop_codegen.cstyle.code import Code
from uop_codegen.cstyle.expressions import Expr, Value, held, in_c


def _broadcast(code: Code, node: UOp, x: Value) -> Value:
    width = code.width(node.dtype.lanes)
    return (code.splat(x[0], width),) * (node.dtype.lanes // width)


def _vector(code: Code, node: UOp, *lanes: Value) -> Value:
    return code.pieces([code.cast(lane[0], held(node)) for lane in lanes])


def _lane(code: Code, node: UOp, x: Value) -> Value:
    piece, lane = divmod(int(node.arg), x[0].dtype.lanes)
    return (code.scalars(x[piece : piece + 1])[lane],)


def _reduce_lanes(code: Code, node: UOp, x: Value) -> Value:
    if node.dtype.is_half:  # A dialect may convert only scalars.
        return (_halve(code, node.arg, node.dtype, code.scalars(x)),)
    dtype = in_c(node.dtype)
    piece = _halve(code, node.arg, dtype, [code.cast(piece, dtype) for piece in x])
    while piece.dtype.lanes > 2:
        piece = _halve(code, node.arg, dtype, code.halves(piece))
    return (_halve(code, node.arg, dtype, code.scalars((piece,))),)


def _halve(code: Code, op: Ops, dtype: DType, terms: Sequence[Expr]) -> Expr:
    """Combine the first half of the terms with the second, until one is left."""
    while (half := len(terms) // 2) > 0:
        pairs = zip(terms[:half], terms[half : 2 * half], strict=True)
        combined = [code.declare(apply(code, op, dtype, a, b), "part") for a, b in pairs]
        terms = [*combined, *terms[2 * half :]]
    return terms[0]


def _matrix_multiply_add(code: Code, node: UOp, *matrices: Value) -> Value:
    """By one thread. A dialect that has an instruction intercepts the op."""
    (m, n, k), dtype = node.arg, node.dtype.scalar
    a, b, c = (
        [code.share(convert(code, x, source.dtype.scalar, dtype)) for x in code.scalars(matrix)]
        for source, matrix in zip(node.src, matrices, strict=True)
    )
    totals = []
    for row in range(m):
        for column in range(n):
            total = c[row * n + column]
            for step in range(k):
                product = apply(code, Ops.MUL, dtype, a[row * k + step], b[step * n + column])
                total = code.declare(apply(code, Ops.ADD, dtype, total, product), "dot")
            totals.append(total)
    return code.pieces(totals)


RULES: dict[Ops, Callable[..., Value]] = {
    Ops.BROADCAST: _broadcast,
    Ops.VECTOR: _vector,
    Ops.LANE: _lane,
    Ops.REDUCE_LANES: _reduce_lanes,
    Ops.MMA: _matrix_multiply_add,
}
