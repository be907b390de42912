"""The derivative of each elementwise op. Tensor graphs and loops share this one table.

A value that a selection did not choose has no influence, even if its derivative is infinite or
NaN. So a cotangent says where it is live, and is exactly zero elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from uop.ir import Group, Ops, UOp


class Cotangent(NamedTuple):
    value: UOp
    live: UOp | None = None
    """A condition outside which `value` is zero. `None` is everywhere."""

    def plus(self, other: Cotangent) -> Cotangent:
        if self.live is None or other.live is None:
            return Cotangent(self.value + other.value)
        live = self.live if self.live is other.live else self.live | other.live
        return Cotangent(self.value + other.value, live)

    def where_live(self) -> UOp:
        """A node that equals `value` where it is live, and may be anything elsewhere."""
        is_masked = self.value.op is Ops.WHERE and self.value.src[0] is self.live
        return self.value.src[1] if is_masked else self.value


Rule = Callable[..., UOp]
"""From the cotangent `d`, the result `y` and the operands, to one operand's cotangent."""


def _like(y: UOp, op: Ops, *operands: UOp) -> UOp:
    """An op in the math mode that `y` was built under."""
    return UOp(op, y.dtype, operands, y.arg)


def _times_exponential(d: UOp, y: UOp) -> UOp:
    """In `1 / (1 + exp(x))`, an overflow makes `d` zero, and the product must stay so."""
    return d * (d.eq(0.0) & y.eq(math.inf)).where(0.0, y)


def _power_by_base(d: UOp, y: UOp, a: UOp, b: UOp) -> UOp:
    """`a ** 0` is constant, also at 0, where `a ** -1` is infinite."""
    return d * b * _like(y, Ops.POW, a, (b.eq(0.0) & a.eq(0.0)).where(0.0, b - 1.0))


def _power_by_exponent(d: UOp, y: UOp, a: UOp, b: UOp) -> UOp:
    """`0 ** b` is constant, although the logarithm is infinite."""
    return d * y * _like(y, Ops.LOG, (a.eq(0.0) & (b >= 0.0)).where(1.0, a))


def _whole_quotient(y: UOp, a: UOp, b: UOp) -> UOp:
    """From the remainder, since the rounded `a / b` may lie across an integer."""
    return _like(y, Ops.ROUND, (a - y) / b)


def _share_of_tie(d: UOp, y: UOp, a: UOp, b: UOp) -> UOp:
    return a.eq(b).where(d * 0.5, d)


_RULES: dict[Ops, tuple[Rule | None, ...]] = {
    Ops.CAST: (lambda d, y, x: d.cast(x.dtype),),
    Ops.NEG: (lambda d, y, x: -d,),
    Ops.ADD: (lambda d, y, a, b: d, lambda d, y, a, b: d),
    Ops.SUB: (lambda d, y, a, b: d, lambda d, y, a, b: -d),
    Ops.MUL: (lambda d, y, a, b: d * b, lambda d, y, a, b: d * a),
    Ops.DIV: (lambda d, y, a, b: d / b, lambda d, y, a, b: -(d * y) / b),
    Ops.MULADD: (lambda d, y, a, b, c: d * b, lambda d, y, a, b, c: d * a, lambda d, *_: d),
    Ops.REM: (lambda d, y, a, b: d, lambda d, y, a, b: -d * _whole_quotient(y, a, b)),
    Ops.POW: (_power_by_base, _power_by_exponent),
    Ops.SQRT: (lambda d, y, x: d * 0.5 / y,),
    Ops.EXP: (lambda d, y, x: _times_exponential(d, y),),
    Ops.EXP2: (lambda d, y, x: _times_exponential(d, y) * math.log(2),),
    Ops.LOG: (lambda d, y, x: d / x,),
    Ops.LOG2: (lambda d, y, x: d / x * math.log2(math.e),),
    Ops.SIN: (lambda d, y, x: d * _like(y, Ops.COS, x),),
    Ops.COS: (lambda d, y, x: -d * _like(y, Ops.SIN, x),),
    Ops.TANH: (lambda d, y, x: d * (1.0 - y * y),),
    Ops.ERF: (lambda d, y, x: d * _like(y, Ops.EXP, -(x * x)) * (2 / math.sqrt(math.pi)),),
    Ops.ABS: (lambda d, y, x: (x < 0.0).where(-d, d),),
    Ops.MAX: (_share_of_tie, _share_of_tie),
    Ops.MIN: (_share_of_tie, _share_of_tie),
    Ops.WHERE: (None, lambda d, *_: d, lambda d, *_: d),
    **dict.fromkeys(Group.ROUNDING, (None,)),
}

_SELECTED: dict[Ops, tuple[Callable[..., UOp] | None, ...]] = {
    Ops.ABS: (lambda x: x.ne(0.0),),
    Ops.MAX: (lambda a, b: ~(a < b), lambda a, b: ~(b < a)),
    Ops.MIN: (lambda a, b: ~(b < a), lambda a, b: ~(a < b)),
    Ops.WHERE: (None, lambda condition, a, b: condition, lambda condition, a, b: ~condition),
}
"""Where each operand has an influence, for the ops in which that is not everywhere."""

_KEEPS_ZERO = frozenset({Ops.CAST, Ops.NEG, Ops.ADD, Ops.SUB})


def passes_gradient(node: UOp, slot: int) -> bool:
    """Whether an elementwise op varies smoothly with one of its operands."""
    rules = _RULES.get(node.op)
    are_floats = node.dtype.is_float and node.src[slot].dtype.is_float
    return are_floats and rules is not None and rules[slot] is not None


def pull_back(node: UOp, slot: int, cotangent: Cotangent) -> Cotangent:
    """What an op's cotangent adds to that of an operand to which it passes a gradient."""
    rule, live = _RULES[node.op][slot], cotangent.live
    assert rule is not None
    if node.op in _KEEPS_ZERO:
        return Cotangent(rule(cotangent.value, node, *node.src), live)
    if node.op in _SELECTED and (selected := _SELECTED[node.op][slot]) is not None:
        live = selected(*node.src) if live is None else live & selected(*node.src)
    value = rule(cotangent.where_live(), node, *node.src)
    return Cotangent(value if live is None else live.where(value, 0.0), live)
