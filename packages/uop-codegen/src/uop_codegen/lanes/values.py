"""The values of a vectorized body: scalars, vectors, and integers that are affine in the lane.

Only active lanes hold meaningful values. The bounds of an old node hold for those, so an `index`
that fits is kept in 32 bits; what the other lanes then hold is harmless, since no op traps.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir.algebra import linear_form
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop_codegen.lanes.sites import Site

_ZERO = UOp.const(0)
_NEEDS_FULL_WIDTH = frozenset({Ops.MULHI, Ops.BITCAST})


class Affine(NamedTuple):
    """`base + stride * lane`, where the base is a scalar `index`."""

    base: UOp
    stride: int


def broadcast(value: UOp, lanes: int) -> UOp:
    """A value with the given lanes, which it may have already."""
    if value.dtype.lanes == lanes:
        return value
    if value.op is Ops.CONST:
        return value.replace(dtype=value.dtype.vec(lanes))
    return UOp(Ops.BROADCAST, value.dtype.vec(lanes), (value,))


@lru_cache(maxsize=256)
def ramp(stride: int, dtype: DType, lanes: int) -> UOp:
    """The constant vector `stride * lane`."""
    steps = tuple(UOp.const(stride * lane, dtype) for lane in range(lanes))
    return UOp(Ops.VECTOR, dtype.vec(lanes), steps)


def lane_of(vector: UOp, lane: int) -> UOp:
    return UOp(Ops.LANE, vector.dtype.scalar, (vector,), lane)


def reduce_lanes(op: Ops, vector: UOp) -> UOp:
    return UOp(Ops.REDUCE_LANES, vector.dtype.scalar, (vector,), op)


def fits_int32(node: UOp) -> bool:
    low, high = node.bounds
    return bool(dtypes.int32.min <= low and high <= dtypes.int32.max)


class Values:
    """What each node of the old body has become."""

    def __init__(self, lane: UOp, width: int, varying: set[UOp], site: Site) -> None:
        self.width, self.varying, self.site = width, varying, site
        self._last_lane: int = lane.bounds.high
        self._new: dict[UOp, UOp] = {}
        self._affine = {lane: Affine(_ZERO, 1)}

    def __getitem__(self, node: UOp) -> UOp:
        """The new form of a version, or of a value that is the same in every lane."""
        new = self._new.get(node)
        return self.site.admit(node) if new is None else new

    def __setitem__(self, node: UOp, new: UOp) -> None:
        self._new[node] = new

    def affine(self, node: UOp) -> Affine | None:
        """An integer as a function of the lane, if it is known to be affine."""
        if node in self.varying:
            return self._affine.get(node)
        return Affine(self[node].cast(dtypes.index), 0) if node.dtype.is_signed else None

    def vector(self, node: UOp, dtype: DType | None = None) -> UOp:
        """A value with a lane for each iteration. An integer may be had in another integer type."""
        dtype = dtype or node.dtype
        form = self._affine.get(node)
        if form is None:
            return broadcast(self[node].cast(dtype), self.width)
        return self.spread(form, dtype)

    def spread(self, form: Affine, dtype: DType) -> UOp:
        base = broadcast(form.base.cast(dtype), self.width)
        return base + ramp(form.stride, dtype, self.width) if form.stride else base

    def compare(self, op: Ops, left: Affine, right: Affine) -> UOp:
        """Compare in 32 bits however large the bases are, as only their distance matters."""
        stride = left.stride - right.stride
        reach = abs(stride) * self.width + 1
        dtype = dtypes.int32 if reach <= dtypes.int32.max else dtypes.index
        steps, distance = ramp(stride, dtype, self.width), _distance(left.base, right.base, reach)
        return steps.apply(op, steps, broadcast(distance.cast(dtype), self.width))

    def add_elementwise(self, node: UOp) -> None:
        """Translate an elementwise op that differs between lanes."""
        if node.src[0].dtype.is_signed:
            forms = [form for source in node.src if (form := self.affine(source)) is not None]
            if len(forms) == len(node.src) and self._add_affine(node, forms):
                return
        indices = [x for x in (node, *node.src) if x.dtype is dtypes.index]
        narrow = node.op not in _NEEDS_FULL_WIDTH and all(map(fits_int32, indices))

        def dtype_of(x: UOp) -> DType:
            return dtypes.int32 if narrow and x.dtype is dtypes.index else x.dtype

        src = [self.vector(source, dtype_of(source)) for source in node.src]
        if node.op is Ops.CAST:
            self[node] = src[0].cast(dtype_of(node))
        else:
            self[node] = node.replace(dtype=dtype_of(node).vec(self.width), src=src)

    def _add_affine(self, node: UOp, forms: list[Affine]) -> bool:
        """Translate an op on affine operands, if there is a better way than lane by lane."""
        is_index = node.src[0].dtype is dtypes.index
        if node.op in Group.COMPARISON and (is_index or all(map(fits_int32, node.src))):
            self[node] = self.compare(node.op, *forms)
        elif _never_wraps(node) and (form := self._combine(node, *forms)) is not None:
            self._affine[node] = form
        elif node.op is Ops.CAST and node.dtype.is_integer:
            self[node] = self.spread(forms[0], node.dtype)
        else:
            return False
        return True

    def _combine(self, node: UOp, a: Affine, b: Affine | None = None) -> Affine | None:
        op = node.op
        if b is None:
            return a if op is Ops.CAST else Affine(-a.base, -a.stride) if op is Ops.NEG else None
        if op is Ops.ADD:
            return Affine(a.base + b.base, a.stride + b.stride)
        if op is Ops.SUB:
            return Affine(a.base - b.base, a.stride - b.stride)
        left, right = node.src
        if op is Ops.MUL and left.op is Ops.CONST:
            a, right = b, left
        if right.op is not Ops.CONST:
            return None
        if op is Ops.MUL:
            return Affine(a.base * right.value, a.stride * right.value)
        if op in Group.DIVISION and left.bounds.low >= 0 and self._shares_quotient(a, right.value):
            stride = a.stride if op is Ops.MOD or op is Ops.REM else 0
            return Affine(a.base.apply(op, a.base, right.value), stride)
        return None

    def _shares_quotient(self, form: Affine, divisor: int) -> bool:
        """Whether all lanes lie between the same two multiples of the divisor."""
        if divisor <= 0 or form.stride < 0:
            return False
        base = linear_form(form.base)
        step = math.gcd(divisor, *base.terms.values())
        return base.constant % step + form.stride * self._last_lane < step


def _distance(start: UOp, end: UOp, reach: int) -> UOp:
    """`end - start`, which beyond the reach may be cut short."""
    distance = end - start
    if fits_int32(distance):
        return distance
    if dtypes.index.min < distance.bounds.low and distance.bounds.high < dtypes.index.max:
        return distance.maximum(-reach).minimum(reach)
    # It may not fit an index, as where a limit is `sys.maxsize`, but its magnitude fits a uint64.
    low, high = (x.cast(dtypes.uint64) for x in (start.minimum(end), start.maximum(end)))
    magnitude = (high - low).minimum(reach).cast(dtypes.index)
    return (start < end).where(magnitude, -magnitude)


def _never_wraps(node: UOp) -> bool:
    dtype = node.dtype
    return dtype is dtypes.index or (dtype.is_signed and node.bounds != (dtype.min, dtype.max))
