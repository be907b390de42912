"""Finds the parallelism in a scatter, whose ranges are ordered because positions may repeat."""

from __future__ import annotations

from uop.ir import Math, Ops
from uop.ir.sizes import typical_count
from uop.runtime.description import Grid
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest
from uop_codegen.schedule.scatters import Release, never_collides

_WORD = 4


def release_scatter(draft: Draft, grid: Grid, nest: Nest) -> None:
    """Free the ranges along which writes cannot meet, or all of them if those are too few."""
    if len(nest.binders) > 1 or any(work.node.op is Ops.SCAN for work in nest.work):
        return
    (scatter,) = nest.binders
    apart = [axis for axis in nest.ranges if never_collides(scatter, axis)]
    dtype = scatter.dtype.scalar
    # Any device can swap a word, which is slow, but not as slow as running on a few threads.
    is_native = (scatter.arg, dtype) in grid.atomics
    can_combine = is_native or (scatter.arg is not None and dtype.itemsize == _WORD)
    can_combine &= scatter.tag is not Math.STRICT  # Atomics combine in any order.
    enough = grid.units * grid.threads if is_native else grid.threads
    is_few = typical_count(axis.src[0] for axis in apart) < enough and len(apart) < len(nest.ranges)
    if can_combine and is_few:
        draft.apply(Release(tuple(ids(nest.ranges)), atomic=True))
    elif apart:
        draft.apply(Release(tuple(ids(apart))))
