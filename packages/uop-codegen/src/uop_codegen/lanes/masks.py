"""Which lanes are active in each scope of a vectorized body.

A mask is a vector of booleans, or `TRUE` for all lanes. Whenever a scope runs, at least one of its
lanes is active, so what is the same in every lane needs no mask.
"""

from __future__ import annotations

from uop.ir.loops import TRUE
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop_codegen.lanes.body import Body
from uop_codegen.lanes.values import broadcast, reduce_lanes


def both(a: UOp, b: UOp) -> UOp:
    """The lanes that are in two masks. Either may be a scalar."""
    if a is TRUE or b is TRUE:
        return b if a is TRUE else a
    lanes = max(a.dtype.lanes, b.dtype.lanes)
    return broadcast(a, lanes) & broadcast(b, lanes)


def any_lane(mask: UOp) -> UOp:
    return reduce_lanes(Ops.OR, mask)


class Masks(dict[UOp, UOp]):
    """The mask of each old scope that has been entered."""

    def __init__(self, body: Body, varying: set[UOp], outermost: UOp) -> None:
        super().__init__({body.range: outermost})
        self._body, self._varying = body, varying

    def around(self, scope: UOp) -> UOp:
        return self[self._body.parent[scope]]

    def diverges(self, scope: UOp) -> bool:
        """Whether a lane that has an iteration to run may be inactive in the scope."""
        while scope is not self._body.range:
            if self._body.closer[scope] in self._varying:
                return True
            scope = self._body.parent[scope]
        return False
