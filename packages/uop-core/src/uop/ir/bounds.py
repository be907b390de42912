"""Inclusive limits on a node's value, from those of its sources.

Bounds hold wherever the node is evaluated, under no condition. An integer op that may wrap has the
bounds of its dtype. Float bounds say nothing about NaN.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from uop import dtypes
from uop.ir.ops import Group, Ops

if TYPE_CHECKING:
    from uop.ir.node import UOp


class Bounds(NamedTuple):
    low: Any
    high: Any


Span = tuple[Any, Any] | None

# Ops that only move the elements of their first source.
_MOVES = (
    (Group.MOVEMENT - {Ops.PAD})
    | Group.HINT
    | {Ops.GATHER, Ops.CHECK, Ops.BIND, Ops.AFTER, Ops.PREFETCH, Ops.BROADCAST, Ops.LANE}
)


def derive_bounds(node: UOp) -> Bounds:
    """The bounds of a node whose sources have theirs."""
    dtype = node.dtype
    span = None if dtype.is_memory else _span(node)
    if span is None or span[0] != span[0] or span[1] != span[1]:
        return Bounds(dtype.min, dtype.max)
    low, high = span
    if dtype.is_float:
        # Rounding is monotonic, so the rounded limits hold for the rounded result.
        return Bounds(dtype.convert(low), dtype.convert(high))
    # A limit beside one end of the range is of no use, and is false if the other end does wrap.
    if dtype.scalar is dtypes.index and not (low < dtype.min // 2 and high > dtype.max // 2):
        return Bounds(max(low, dtype.min), min(high, dtype.max))
    fits = dtype.min <= low and high <= dtype.max
    return Bounds(int(low), int(high)) if fits else Bounds(dtype.min, dtype.max)


def _span(node: UOp) -> Span:
    op = node.op
    if op is Ops.CONST:
        return node.arg, node.arg
    if op is Ops.VARIABLE:
        return node.arg.low, node.arg.high
    if op is Ops.RANGE or op is Ops.IOTA:
        return 0, max(node.src[0].bounds.high - 1, 0)
    if op in _MOVES:
        return node.src[0].bounds
    if op is Ops.WHERE and node.dtype.is_integer and (extreme := _extreme_of(*node.src)):
        return _SHARED_RULES[extreme](node.src[1].bounds, node.src[2].bounds)
    if op is Ops.WHERE or op is Ops.VECTOR:
        choices = [source.bounds for source in node.src[op is Ops.WHERE :]]
        return min(low for low, _ in choices), max(high for _, high in choices)
    if op is Ops.CAST:
        return _cast(node)
    if op not in Group.ELEMENTWISE:
        return None
    rule = (_FLOAT_RULES if node.src[0].dtype.is_float else _INTEGER_RULES).get(op)
    return rule(*[source.bounds for source in node.src]) if rule else None


def _extreme_of(condition: UOp, yes: UOp, no: UOp) -> Ops | None:
    """`MIN` or `MAX`, for a choice that is one of them decomposed."""
    if condition.op is not Ops.LT:
        return None
    return {(yes, no): Ops.MIN, (no, yes): Ops.MAX}.get((condition.src[0], condition.src[1]))


def _cast(node: UOp) -> Span:
    source = node.src[0]
    low, high = source.bounds
    if node.dtype.is_bool:
        return (1, 1) if low > 0 or high < 0 else None
    if source.dtype.is_float and not node.dtype.is_float:
        return min(node.dtype.convert(low), 0), max(node.dtype.convert(high), 0)  # NaN gives 0.
    if node.dtype.scalar is dtypes.index and high > node.dtype.max:
        return None
    return low, high


def _corners(function: Callable[[Any, Any], Any], a: Bounds, b: Bounds) -> Span:
    (a0, a1), (b0, b1) = a, b
    p, q, r, s = function(a0, b0), function(a0, b1), function(a1, b0), function(a1, b1)
    has_nan = p != p or q != q or r != r or s != s
    return None if has_nan else (min(p, q, r, s), max(p, q, r, s))


def _floor_divide(a: Bounds, b: Bounds) -> Span:
    if b.low > 0 or b.high < 0:
        return _corners(lambda x, y: x // y, a, b)
    return (min(a.low, 0), max(a.high, 0)) if b.low == 0 else None


def _modulo(a: Bounds, b: Bounds) -> Span:
    if b.low < 0:
        return None
    high = max(b.high - 1, 0)
    return 0, min(high, a.high) if a.low >= 0 else high


def _when_natural(rule: Callable[[Bounds, Bounds], Span]) -> Callable[[Bounds, Bounds], Span]:
    return lambda a, b: rule(a, b) if a.low >= 0 and b.low >= 0 else None


def _bitwise_and(a: Bounds, b: Bounds) -> Span:
    highs = [x.high for x in (a, b) if x.low >= 0]
    return (0, min(highs)) if highs else None


def _bitwise_or(a: Bounds, b: Bounds) -> Span:
    return 0, (1 << max(a.high, b.high).bit_length()) - 1


def _absolute(a: Bounds) -> Span:
    return max(a.low, -a.high, 0), max(-a.low, a.high)


def _is_point(a: Bounds, b: Bounds) -> bool:
    return bool(a.low == a.high == b.low == b.high)


def _overlap(a: Bounds, b: Bounds) -> bool:
    return bool(a.low <= b.high and b.low <= a.high)


_SHARED_RULES: dict[Ops, Callable[..., Span]] = {
    Ops.NEG: lambda a: (-a.high, -a.low),
    Ops.ABS: _absolute,
    Ops.ADD: lambda a, b: (a.low + b.low, a.high + b.high),
    Ops.SUB: lambda a, b: (a.low - b.high, a.high - b.low),
    Ops.MUL: lambda a, b: _corners(operator.mul, a, b),
    Ops.MAX: lambda a, b: (max(a.low, b.low), max(a.high, b.high)),
    Ops.MIN: lambda a, b: (min(a.low, b.low), min(a.high, b.high)),
}

_INTEGER_RULES: dict[Ops, Callable[..., Span]] = {
    **_SHARED_RULES,
    Ops.FLOORDIV: _floor_divide,
    Ops.MOD: _modulo,
    Ops.TRUNCDIV: _when_natural(_floor_divide),
    Ops.REM: _when_natural(_modulo),
    Ops.AND: _bitwise_and,
    Ops.OR: _when_natural(_bitwise_or),
    Ops.XOR: _when_natural(_bitwise_or),
    Ops.SHL: _when_natural(
        lambda a, b: (a.low << b.low, a.high << b.high) if b.high < 64 else None
    ),
    Ops.SHR: lambda a, b: _corners(lambda x, y: x >> min(y, 64), a, b) if b.low >= 0 else None,
    Ops.LT: lambda a, b: (a.high < b.low, a.low < b.high),
    Ops.LE: lambda a, b: (a.high <= b.low, a.low <= b.high),
    Ops.EQ: lambda a, b: (_is_point(a, b), _overlap(a, b)),
    Ops.NE: lambda a, b: (not _overlap(a, b), not _is_point(a, b)),
}

_FLOAT_RULES: dict[Ops, Callable[..., Span]] = {
    **_SHARED_RULES,
    **dict.fromkeys((Ops.SIN, Ops.COS, Ops.TANH, Ops.ERF), lambda _: (-1.0, 1.0)),
    **dict.fromkeys((Ops.EXP, Ops.EXP2), lambda _: (0.0, math.inf)),
}
