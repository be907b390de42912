"""Frees the ranges of a scatter along which its writes cannot meet."""

from __future__ import annotations

from typing import NamedTuple

from uop.ir import Axis, AxisKind, Ops, UOp, substitute, transform
from uop.ir.algebra import linear_form
from uop_codegen.build_loops import ATOMIC
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, stride
from uop_codegen.schedule.steps import find_range

STRIP_BYTES = 512
"""Of each row that is scattered, one task writes this much."""


class Release(NamedTuple):
    """Ordered ranges of a scatter become free, and go outermost.

    Either their iterations never write the same element, or the writes become `atomic`.
    """

    axes: tuple[int, ...]
    atomic: bool = False

    def apply(self, kernel: UOp) -> UOp:
        old = [find_range(kernel, axis) for axis in self.axes]
        new = [x.replace(arg=Axis(x.arg.id, AxisKind.FREE)) for x in old]

        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            if new[0] not in node.closes:
                return None
            rest = [x for x in src[3:] if x not in new]
            return node.replace(src=(*src[:3], *new, *rest), tag=ATOMIC if self.atomic else None)

        return transform(substitute(kernel, dict(zip(old, new, strict=True))), visit)


def free_digits(draft: Draft, nest: Nest) -> None:
    """Each element still takes its updates in order, so the result is the same."""
    is_ordered = all(r.arg.kind is AxisKind.ORDERED for r in nest.ranges)
    if not is_ordered or len(nest.binders) > 1 or any(w.node.op is Ops.SCAN for w in nest.work):
        return
    (scatter,) = nest.binders
    apart = [axis for axis in nest.ranges if never_collides(scatter, axis)]
    if not apart:
        return
    draft.apply(Release(tuple(ids(apart))))
    if apart[-1] is nest.ranges[-1] and stride(scatter, apart[-1]) == 1:
        _, inner = draft.split(apart[-1].arg.id, STRIP_BYTES // scatter.dtype.itemsize)
        draft.reorder([*ids(r for r in nest.ranges if r not in apart), inner])


def never_collides(scatter: UOp, axis: UOp) -> bool:
    """Whether the range is a digit of the position: other terms lie wholly above or below it."""
    step = abs(stride(scatter, axis) or 0)
    if not step:
        return False
    period = step * max(axis.src[0].bounds.high, 1)
    below = sum(
        abs(factor) * (term.bounds.high - term.bounds.low)
        for term, factor in linear_form(scatter.src[1]).terms.items()
        if term is not axis and term.scopes and factor % period
    )
    return bool(below < step)
