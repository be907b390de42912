"""Python's integers wrap at 64 bits, but the `index` dtype that holds them is assumed not to.

Arithmetic stays in `index` where loop passes need its linear form. It goes through int64 where a
wrap would make its bounds false, since bounds are what remove a check.
"""

from __future__ import annotations

from uop import dtypes
from uop.ir import Ops, UOp
from uop.ir.algebra.polynomial import RING, Polynomial

_LOWEST, _HIGHEST = dtypes.index.min, dtypes.index.max
_MOST_TRIPS = 1 << 46
"""No loop runs for long enough to pass this."""


def apply_wrapping(op: Ops, *operands: UOp) -> UOp:
    result = operands[0].apply(op, *operands)
    if result.dtype is not dtypes.index or not _may_wrap(result):
        return result
    if op is Ops.MUL:
        for factor, scale in (operands, operands[::-1]):
            if (product := _distributed(factor, scale)) is not None:
                return product
    return _through_int64(op, *operands)


def is_natural(root: UOp) -> bool:
    """Whether only a wrap could make it negative."""

    def keeps_sign(node: UOp) -> bool:
        is_wide = node.dtype in (dtypes.index, dtypes.int64)
        return is_wide and node.op in (Ops.ADD, Ops.MUL, Ops.CAST) and node.bounds.low < 0

    inner = set(root.toposort(keeps_sign))
    leaves = {root, *(x for node in inner for x in node.src)} - inner
    return all(x.bounds.low >= 0 and x.dtype is not dtypes.uint64 for x in leaves)


def _through_int64(op: Ops, *operands: UOp) -> UOp:
    wide = [x.cast(dtypes.int64) for x in operands]
    return wide[0].apply(op, *wide).cast(dtypes.index)


def _distributed(factor: UOp, scale: UOp) -> UOp | None:
    """`(i * n + j) * m` as `i * n * m + j * m`, which stays linear in the loop index `j`."""
    if factor.op not in RING or not factor.scopes:
        return None
    whole = Polynomial.of(factor)
    steps = Polynomial({x: k for x, k in whole if len(x) == 1 and x[0].op is Ops.RANGE})
    if not steps.terms or any(abs(k) > _HIGHEST for _, k in whole):
        return None
    linear = steps.node(dtypes.index) * scale
    if _may_wrap(linear):
        return None
    rest = _through_int64(Ops.MUL, (whole - steps).node(dtypes.index), scale)
    return apply_wrapping(Ops.ADD, rest, linear)


def _may_wrap(node: UOp) -> bool:
    """Whether a wrap could mislead, as in `k * k * k` or `abs(k)`, which seem never negative."""
    if node.op is Ops.SHL:
        value, count = (x.bounds for x in node.src)
        if count.low < 0 or count.high > 62:
            return True
        return bool(max(-value.low, value.high) << count.high > _HIGHEST)
    if not _is_at_a_limit(node):
        return False
    has_no_limits = node.op is not Ops.MUL and node.bounds == (_LOWEST, _HIGHEST)
    if has_no_limits and (node.op not in RING or Polynomial.of(node).may_wrap):
        return False  # These bounds hold even so, and the algebra knows that it may wrap.
    if node.op in (Ops.ABS, Ops.FLOORDIV):
        return bool(node.src[0].bounds.low == _LOWEST and node.bounds.high == _HIGHEST)
    low, high = _reach(node)
    return low < _LOWEST or high > _HIGHEST


def _is_at_a_limit(node: UOp) -> bool:
    return bool(node.bounds.low == _LOWEST or node.bounds.high == _HIGHEST)


def _reach(root: UOp) -> tuple[int, int]:
    """Bounds in unlimited integers, where a node's own are cut off at 64 bits."""
    spans: dict[UOp, tuple[int, int]] = {}

    def span(node: UOp) -> tuple[int, int]:
        low, high = spans.get(node, node.bounds)
        return low, min(high, _MOST_TRIPS) if node.op is Ops.RANGE else high

    for node in root.toposort(lambda x: x.op in RING):
        a, b = span(node.src[0]), span(node.src[-1])
        if node.op is Ops.MUL:
            ends = [x * y for x in a for y in b]
        elif node.op is Ops.ADD:
            ends = [a[0] + b[0], a[1] + b[1]]
        elif node.op is Ops.SUB:
            ends = [a[0] - b[1], a[1] - b[0]]
        else:
            ends = [-a[0], -a[1]]
        spans[node] = min(ends), max(ends)
    return span(root)
