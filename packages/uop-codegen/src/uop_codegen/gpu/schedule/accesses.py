"""What the accesses of some work look like along a range: coalesced, and fit for vectors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from uop.ir import Ops, UOp
from uop.runtime.description import Description
from uop_codegen.memory import is_multiple
from uop_codegen.schedule.nests import Work, stride


def accesses_in(work: Iterable[Work]) -> list[UOp]:
    return [item.node for item in work if item.is_access]


def count_along(accesses: Iterable[UOp], axis: UOp) -> int:
    """How many of the accesses touch neighbours in neighbouring iterations."""
    return sum(stride(access, axis) in (1, -1) for access in accesses)


def aligned_lanes(device: Description, accesses: Sequence[UOp], axis: UOp) -> int:
    """The most lanes for which every contiguous access along a range is one aligned vector.

    A vector that is not aligned would be loaded element by element, and no longer coalesced.
    """
    contiguous = [access for access in accesses if stride(access, axis) == 1]
    scatters = any(a.op is Ops.STAGE and stride(a, axis) not in (0, 1) for a in accesses)
    if scatters or not contiguous:
        return 1
    lanes = max(device.vector_bytes // max(a.dtype.scalar.itemsize for a in contiguous), 1)
    while lanes > 1 and not (
        lanes <= axis.src[0].bounds.high
        and all(is_multiple(access.src[1] - axis, lanes) for access in contiguous)
    ):
        lanes //= 2
    return lanes


def dividing_lanes(device: Description, accesses: Sequence[UOp], axis: UOp) -> int:
    """As `aligned_lanes`, but leaving no tail."""
    lanes = aligned_lanes(device, accesses, axis)
    while not is_multiple(axis.src[0], lanes):
        lanes //= 2
    return lanes
