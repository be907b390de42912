"""Divides a sum that a softmax weighs, in place of each of its weights.

No weight is above 1 before the division, so the sum overflows only where an online softmax would.
"""

from __future__ import annotations

from typing import NamedTuple

from uop.ir import Math, Ops, UOp, substitute, transform
from uop.ir.loops import TRUE
from uop_codegen.schedule.products import Product
from uop_codegen.schedule.steps import find_range


class DivideLast(NamedTuple):
    """`sum(x / d * y)` becomes `sum(x * y) / d`, where `x / d` is the given factor."""

    reduction: int
    factor: int

    def apply(self, kernel: UOp) -> UOp:
        anchor = find_range(kernel, self.reduction)

        def visit(node: UOp, _: tuple[UOp, ...]) -> UOp | None:
            if anchor not in node.closes:
                return None
            term, factor = node.src[0], Product.of(node, self.factor).wide
            quotient = _unstaged(factor)
            term = term.replace(src=[quotient.src[0] if x is factor else x for x in term.src])
            return quotient.replace(src=(node.replace(src=(term, *node.closes)), quotient.src[1]))

        return transform(kernel, visit)


def is_weighed_by_a_softmax(product: Product) -> bool:
    """Whether the wide factor is `p / sum(p)`, where `p = exp(s - max(s))` and both are staged."""
    weight = _unstaged(product.wide)
    if not product.is_sum_of_products or weight.op is not Ops.DIV or weight.arg is Math.STRICT:
        return False
    power, total = weight.src
    if not _reduces_the_same(total, Ops.ADD, power, product.reduction.closes):
        return False
    filled = _unstaged(power)
    if filled.op is not Ops.EXP or filled.src[0].op is not Ops.SUB:
        return False
    score, peak = filled.src[0].src
    return _reduces_the_same(peak, Ops.MAX, score, product.reduction.closes)


def _unstaged(value: UOp) -> UOp:
    """What a read of a stage over one range gives, computed in place."""
    if value.op is not Ops.INDEX or value.src[0].op is not Ops.STAGE or value.src[2] is not TRUE:
        return value
    stage, position = value.src[:2]
    is_plain = stage.arg is None and stage.src[0].op is Ops.ALLOC and stage.closes == stage.src[1:2]
    return substitute(stage.src[2], {stage.src[1]: position}) if is_plain else value


def _reduces_the_same(reduction: UOp, op: Ops, read: UOp, along: tuple[UOp, ...]) -> bool:
    """Whether `read` runs through a whole stage `along` one range, and `reduction` does too."""
    if reduction.op is not Ops.REDUCE or reduction.arg.op is not op:
        return False
    other = reduction.src[0]
    if read.op is not Ops.INDEX or other.op is not Ops.INDEX or read.src[0] is not other.src[0]:
        return False
    is_whole = (read.src[1],) == along and (other.src[1],) == reduction.closes
    is_as_long = is_whole and read.src[1].src == other.src[1].src and read.src[2] is other.src[2]
    return is_as_long and read.src[0].op is Ops.STAGE
