"""Numbers held as the sum of two floats, for about twice the precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from uop.dtypes import DType
from uop.ir import UOp
from uop_codegen.decompose.floats import Format, bits_of


class Pair(NamedTuple):
    head: UOp
    tail: UOp

    @staticmethod
    def const(terms: Sequence[float], dtype: DType) -> Pair:
        return Pair(UOp.const(terms[0], dtype), UOp.const(terms[1], dtype))


def exact_sum(large: UOp, small: UOp) -> Pair:
    """Exact if `large` is a multiple of the last place of `small`, as when it is the larger."""
    head = large + small
    return Pair(head, (large - head) + small)


def exact_product(f: Format, a: UOp, b: UOp) -> Pair:
    head = a * b
    if f.fused:
        return Pair(head, f.muladd(a, b, -head))
    (a1, a2), (b1, b2) = _halves(f, a), _halves(f, b)
    return Pair(head, a1 * b1 - head + a1 * b2 + a2 * b1 + a2 * b2)


def _halves(f: Format, x: UOp) -> Pair:
    """Two parts short enough to multiply exactly. Masking, unlike scaling, cannot overflow."""
    head = (bits_of(x) & -1 << (f.fraction_bits + 2) // 2).bitcast(x.dtype)
    return Pair(head, x - head)


def residual(f: Format, c: UOp, a: UOp, b: UOp) -> UOp:
    """`c - a * b` with one rounding, where the two nearly cancel."""
    if f.fused:
        return f.muladd(a, -b, c)
    product = exact_product(f, a, b)
    return c - product.head - product.tail


def add(large: Pair, small: Pair) -> Pair:
    head, error = exact_sum(large.head, small.head)
    return Pair(head, error + small.tail + large.tail)


def multiply(f: Format, a: Pair, b: Pair) -> Pair:
    head, error = exact_product(f, a.head, b.head)
    return Pair(head, f.muladd(a.head, b.tail, f.muladd(a.tail, b.head, error)))
