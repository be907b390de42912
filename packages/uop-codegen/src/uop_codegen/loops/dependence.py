"""Tells whether different iterations of a loop touch different elements of a memory."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

from uop import dtypes
from uop.ir import Ops, UOp
from uop.ir.algebra.polynomial import Monomial, Polynomial
from uop.ir.loops import FALSE
from uop_codegen.memory import ACCESSES
from uop_codegen.optimize.scalars import simplify_arithmetic
from uop_codegen.region import Region

_Extent = tuple[UOp, UOp]
"""The least and the greatest multiple of one stride that an access adds to its position."""
_NOTHING: _Extent = (UOp.const(0), UOp.const(0))
_RING = frozenset({Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG, Ops.CAST, Ops.CONST})


def shared_accesses(region: Region) -> dict[UOp, list[UOp]]:
    """For each memory that the loop writes and that outlives an iteration, every access to it."""
    found: dict[UOp, list[UOp]] = defaultdict(list)
    for node in region.nodes:
        if node.op in ACCESSES and not region.owns(node.src[0]):
            found[region.memory(node.src[0])].append(node)
    return {memory: x for memory, x in found.items() if any(a.op is not Ops.LOAD for a in x)}


def never_collide(region: Region, accesses: Sequence[UOp]) -> UOp:
    """A condition, known before the loop, under which no two iterations share an element.

    It says that one step of the loop moves further than the accesses of an iteration spread.
    """
    steps, footprints = [], []
    for access in accesses:
        parts = _split(region, Polynomial.of(_in_index(access.src[1])))
        if parts is None:
            return FALSE
        steps.append(parts[0])
        footprints.append(parts[1])
    if any(step - steps[0] for step in steps):
        return FALSE
    spread = UOp.const(0)
    for stride in dict.fromkeys(key for footprint in footprints for key in footprint):
        lows, highs = zip(*[x.get(stride, _NOTHING) for x in footprints], strict=True)
        reach = functools.reduce(UOp.maximum, highs) - functools.reduce(UOp.minimum, lows)
        spread += abs(Polynomial({stride: 1}).node(spread.dtype)) * reach
    step = steps[0] if steps[0].span()[1] > 0 else -steps[0]
    return simplify_arithmetic(spread < abs(step.node(spread.dtype)))


def _in_index(position: UOp) -> UOp:
    """A position without its detours through int64, which a product that may wrap takes."""

    def is_ring_op(node: UOp) -> bool:
        return node.op in _RING and node.tag is None and node.dtype in (dtypes.index, dtypes.int64)

    plain: dict[UOp, UOp] = {}
    for node in position.toposort(is_ring_op):
        src = [plain.get(x, x) for x in node.src]
        if node.op is Ops.CONST:
            plain[node] = UOp.const(node.arg)
        elif all(x.dtype is dtypes.index for x in src):
            plain[node] = src[0] if node.op is Ops.CAST else src[0].apply(node.op, *src)
    return plain.get(position, position)


def _split(
    region: Region, position: Polynomial
) -> tuple[Polynomial, dict[Monomial, _Extent]] | None:
    """What the loop's range is multiplied by, and the extent of the rest along each stride."""
    step: dict[Monomial, int] = {}
    footprint: dict[Monomial, _Extent] = {}
    for monomial, coefficient in position:
        inner = [atom for atom in monomial if atom in region.home]
        stride = tuple(atom for atom in monomial if atom not in region.home)
        if len(inner) > 1 or (inner and inner[0].op is not Ops.RANGE):
            return None
        if inner and inner[0] is region.range:
            step[stride] = coefficient
            continue
        low = high = UOp.const(coefficient)
        if inner:
            size = inner[0].src[0]
            if size in region.home:
                return None
            ends = (UOp.const(0), (size - 1) * coefficient)
            low, high = ends if coefficient > 0 else ends[::-1]
        known = footprint.get(stride, _NOTHING)
        footprint[stride] = (known[0] + low, known[1] + high)
    return Polynomial(step), footprint
