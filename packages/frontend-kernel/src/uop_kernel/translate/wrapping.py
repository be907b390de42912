"""Python's integers wrap at 64 bits, but the `index` dtype that holds them is assumed not to.

Arithmetic stays in `index` where loop passes need its linear form. It goes through int64 where a
wrap would make its bounds false, since bounds are what remove a check.
"""

from __future__ import annotations

from uop import dtypes
from uop.ir import Ops, UOp

_LINEAR = frozenset({Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG})
_HUGE = 1 << 62


def apply_wrapping(op: Ops, *operands: UOp) -> UOp:
    result = operands[0].apply(op, *operands)
    if result.dtype is not dtypes.index:
        return result
    if (op in (Ops.MUL, Ops.SHL) and _product_may_wrap(op, *operands)) or _hides_a_wrap(result):
        wide = [x.cast(dtypes.int64) for x in operands]
        return wide[0].apply(op, *wide).cast(dtypes.index)
    return result


def _hides_a_wrap(node: UOp) -> bool:
    """As in `abs(k)` or `max(k, 0) + 1`, which seem never to be negative."""
    if node.op not in _LINEAR and node.op is not Ops.ABS:
        return False
    low, high = node.bounds
    if not (
        (high == dtypes.index.max and low > -_HUGE) or (low == dtypes.index.min and high < _HUGE)
    ):
        return False
    sums = node.toposort(lambda x: x is node or x.op in _LINEAR)
    terms = [x for part in sums for x in part.src if x.op not in _LINEAR]
    # No loop runs for long enough to reach a huge index.
    return any(x.op is not Ops.RANGE and _magnitude(x) >= _HUGE for x in terms)


def _magnitude(node: UOp) -> int:
    return int(max(-node.bounds.low, node.bounds.high))


def _product_may_wrap(op: Ops, x: UOp, y: UOp) -> bool:
    """`index` is kept for bounded values and for scaled positions."""
    x_size, y_size = _magnitude(x), _magnitude(y)
    if op is Ops.SHL:
        return bool(y.bounds.low < 0 or y_size > 62 or x_size << y_size > dtypes.index.max)
    if x_size * y_size <= dtypes.index.max:
        return False
    is_scaled = Ops.VARIABLE in (x.op, y.op) or min(x_size, y_size) < 1 << 16
    return not is_scaled or dtypes.index.min in (x.bounds.low, y.bounds.low)
