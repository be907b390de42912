"""Ops that move values between the lanes of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from uop.ir import Ops, UOp
from uop_llvm.render.elementwise import combine, compute
from uop_llvm.render.function import Function
from uop_llvm.render.values import is_literal, type_of, vector_literal


def broadcast(code: Function, node: UOp, x: str) -> str:
    if is_literal(x) and node.dtype.lanes > 1:
        return f"splat ({type_of(node.dtype.scalar)} {x})"
    return code.broadcast(node.dtype, x)


def vector(code: Function, node: UOp, *items: str) -> str:
    if len(items) == 1:
        return items[0]
    type_, element = type_of(node.dtype), type_of(node.dtype.scalar)
    result = vector_literal(element, [x if is_literal(x) else "poison" for x in items])
    for number, item in enumerate(items):
        if not is_literal(item):
            result = code.let(f"insertelement {type_} {result}, {element} {item}, i32 {number}")
    return result


def lane(code: Function, node: UOp, x: str) -> str:
    return code.shuffle(node.src[0].dtype, x, [node.arg])


def shuffle(code: Function, node: UOp, *vectors: str) -> str:
    """LLVM shuffles two vectors, so more are first joined in pairs."""
    dtype, parts = node.src[0].dtype, list(vectors)

    def pick(a: str, b: str, lanes: Sequence[int]) -> str:
        type_, order = type_of(dtype), vector_literal("i32", lanes)
        return code.let(f"shufflevector {type_} {a}, {type_} {b}, <{len(lanes)} x i32> {order}")

    while len(parts) > 2:
        pairs = zip_longest(parts[::2], parts[1::2], fillvalue="poison")
        parts = [pick(a, b, range(2 * dtype.lanes)) for a, b in pairs]
        dtype = dtype.vec(2 * dtype.lanes)
    return pick(parts[0], parts[1] if len(parts) == 2 else "poison", node.arg)


def reduce_lanes(code: Function, node: UOp, x: str) -> str:
    """Combines the two halves until one lane is left, so the order is the same on every target."""
    dtype, op = node.src[0].dtype, node.arg
    if dtype.lanes > 1 and not dtype.is_float:
        sign = ("s" if dtype.is_signed else "u") if op in (Ops.MAX, Ops.MIN) else ""
        intrinsic = f"@llvm.vector.reduce.{sign}{op.name.lower()}"
        return code.let(f"call {type_of(node.dtype)} {intrinsic}({type_of(dtype)} {x})")
    left_over = []
    while dtype.lanes > 1:
        half = dtype.lanes // 2
        if dtype.lanes % 2:
            left_over.append(code.shuffle(dtype, x, [dtype.lanes - 1]))
        low, high = (code.shuffle(dtype, x, range(start, start + half)) for start in (0, half))
        dtype = dtype.vec(half)
        x = combine(code, op, dtype, low, high)
    for item in left_over:
        x = combine(code, op, dtype, x, item)
    return x


def matrix_multiply_add(code: Function, node: UOp, a: str, b: str, c: str) -> str:
    """Adds one outer product for each step of the contraction, in the type of the result."""
    rows, columns, depth = node.arg
    a_type, b_type, dtype = node.src[0].dtype, node.src[1].dtype, node.dtype
    column = UOp.variable("column", dtype=a_type.vec(dtype.lanes))
    row = UOp.variable("row", dtype=b_type.vec(dtype.lanes))
    total = UOp.variable("total", dtype=dtype)
    x, y = column.cast(dtype), row.cast(dtype)
    update = total.apply(Ops.MULADD, x, y, total) if dtype.is_float else total + x * y
    cells = [(i, j) for i in range(rows) for j in range(columns)]
    for step in range(depth):
        given = {
            column: code.shuffle(a_type, a, [i * depth + step for i, _ in cells]),
            row: code.shuffle(b_type, b, [step * columns + j for _, j in cells]),
            total: c,
        }
        c = compute(code, update, given)
    return c
