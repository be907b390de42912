"""Ends attention's loops over keys at the last that a tile of rows may see, as under a causal mask.

Later keys score `-inf`, so they change no peak, and their weights of 0 change no sum. That holds
only of finite values, since `0 * inf` is NaN, so any other value makes every loop run in full.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from uop import dtypes
from uop.errors import CompileError
from uop.ir import Group, Ops, Reduction, UOp, substitute
from uop.ir.loops import TRUE, id_of
from uop.ir.node import users_of
from uop_codegen.schedule.nests import stride
from uop_codegen.schedule.products import reads_of
from uop_codegen.schedule.steps import find_range, new_range

MIN_KEYS = 128
_KEYS_AT_ONCE = 8
"""Loops end at a multiple of this, so that they can be unrolled."""
_PLAIN = Group.ELEMENTWISE | {Ops.CONST, Ops.VARIABLE, Ops.RANGE, Ops.PARAM, Ops.INDEX}


class MaskedKeys(NamedTuple):
    keys: tuple[UOp, ...]
    """Every range over them, starting with that of the scores."""
    is_seen: UOp
    values: tuple[UOp, ...]
    """What the weights multiply."""

    @property
    def new_ranges(self) -> int:
        return 2 + sum(len(value.scopes) for value in self.values)


class _WeightedSum(NamedTuple):
    reduction: UOp
    values: tuple[UOp, ...]
    """What multiplies the weight, if anything does."""


class EndAtMask(NamedTuple):
    """Its new ranges are numbered from `first`: over a tile's rows and keys, then over values."""

    summed: int
    """The range of a sum that the weights take part in."""
    row: int
    """The range within a tile."""
    first: int

    def apply(self, kernel: UOp) -> UOp:
        row = find_range(kernel, self.row)
        found = find_masked_keys(kernel, self.summed, row)
        if found is None:
            raise CompileError(f"range {self.summed} does not run along a masked softmax")
        key, ids = found.keys[0], iter(range(self.first, self.first + found.new_ranges))

        def reduced(op: Ops, value: UOp, ranges: Sequence[UOp]) -> UOp:
            copies = {old: new_range(next(ids), old.src[0]) for old in ranges}
            src = (substitute(value, copies), *copies.values())
            return UOp(Ops.REDUCE, value.dtype, src, Reduction(op))

        last = reduced(Ops.MAX, found.is_seen.where(key.cast(dtypes.int32), 0), (row, key))
        end = (last.cast(dtypes.index).maximum(0) // _KEYS_AT_ONCE + 1) * _KEYS_AT_ONCE
        for value in found.values:
            is_special = reduced(Ops.OR, (value - value).ne(0), _outermost_first(value))
            end = is_special.where(key.src[0], end)
        size = end.minimum(key.src[0])
        return substitute(kernel, {old: old.replace(src=(size,)) for old in found.keys})


def find_masked_keys(kernel: UOp, summed: int, row: UOp) -> MaskedKeys | None:
    """The whole of `sum(exp(s - max(s)) * v)`, if nothing else reads its scores or its weights."""
    users = users_of(kernel.toposort())
    reads = [node for node in users[find_range(kernel, summed)] if node.op is Ops.INDEX]
    weights = next((read.src[0] for read in reads if read.src[0].op is Ops.STAGE), None)
    if weights is None or not _is_row(weights) or weights.src[2].op is not Ops.EXP:
        return None
    shifted = weights.src[2].src[0]
    if shifted.op is not Ops.SUB or not _reads_along(shifted.src[0], weights.closes):
        return None
    score, peak = shifted.src[0], _peak_in(shifted.src[1], weights.closes[0])
    scores = score.src[0]
    if not _is_row(scores) or peak is None or not _reads_along(peak.src[0], peak.closes):
        return None
    if set(users[scores]) != {score, peak.src[0]}:
        return None
    sums = [found for read in users[weights] if (found := _weighted_sum(read, users))]
    if len(sums) < len(users[weights]):
        return None
    is_seen = _mask_of(scores.src[2])
    if is_seen is None or not is_seen.scopes >= {row, *scores.closes}:
        return None
    binders = {scores, weights, peak, *(found.reduction for found in sums)}
    keys = tuple(
        dict.fromkeys((*scores.closes, *sorted({b.closes[0] for b in binders}, key=id_of)))
    )
    values = tuple(value for found in sums for value in found.values)
    size = keys[0].src[0]
    is_long = not size.scopes and MIN_KEYS <= size.bounds.high <= dtypes.int32.max
    is_whole = all(key.src[0] is size for key in keys) and binders >= {
        node for key in keys for node in users[key] if key in node.closes
    }
    if not is_long or not is_whole or not all(_can_be_checked(x, row) for x in values):
        return None
    return MaskedKeys(keys, is_seen, values)


def _outermost_first(value: UOp) -> list[UOp]:
    return sorted(value.scopes, key=lambda axis: (-_longest_stride(value, axis), id_of(axis)))


def _longest_stride(value: UOp, axis: UOp) -> int:
    return max((abs(stride(read, axis) or 0) for read in reads_of(value)), default=0)


def _is_row(stage: UOp) -> bool:
    is_local = stage.op is Ops.STAGE and stage.src[0].op is Ops.ALLOC and stage.arg is None
    return is_local and stage.closes == stage.src[1:2]


def _reads_along(read: UOp, ranges: tuple[UOp, ...]) -> bool:
    return read.op is Ops.INDEX and read.src[1:] == (*ranges, TRUE)


def _peak_in(shift: UOp, key: UOp) -> UOp | None:
    """A row's maximum, or one that is 0 instead where the row sees nothing.

    It must be the same for every key, or only some of the hidden ones might weigh NaN.
    """
    peak = shift.src[2] if shift.op is Ops.WHERE else shift
    if peak.op is not Ops.REDUCE or peak.arg.op is not Ops.MAX:
        return None
    is_guarded = shift.op is Ops.WHERE and _is_constant(shift.src[1], 0)
    return peak if (shift is peak or is_guarded) and key not in shift.scopes else None


def _is_constant(node: UOp, value: float) -> bool:
    return node.op is Ops.CONST and node.value == value


def _weighted_sum(read: UOp, users: Mapping[UOp, Sequence[UOp]]) -> _WeightedSum | None:
    """The sum that alone uses a weight, if there is one."""
    term, *others = users[read]
    factors: tuple[UOp, ...] = ()
    if term.op is Ops.MUL and not others:
        factors = (term.src[term.src[0] is read],)
        term, *others = users[term]
    is_sum = term.op is Ops.REDUCE and term.arg.op is Ops.ADD and _reads_along(read, term.closes)
    return _WeightedSum(term, factors) if is_sum and not others else None


def _mask_of(score: UOp) -> UOp | None:
    """A condition without which a score is `-inf`, and which needs nothing that is staged."""
    conditions = []
    while score.op is Ops.WHERE and any(_is_constant(x, -math.inf) for x in score.src[1:]):
        condition, yes, no = score.src
        score, condition = (yes, condition) if _is_constant(no, -math.inf) else (no, ~condition)
        if _is_plain(condition):
            conditions.append(condition)
    return functools.reduce(UOp.__and__, conditions) if conditions else None


def _is_plain(value: UOp) -> bool:
    return all(node.op in _PLAIN for node in value.toposort())


def _can_be_checked(value: UOp, row: UOp) -> bool:
    """Whether one loop nest before all others can look at every element."""
    is_box = not any(axis.src[0].scopes for axis in value.scopes)
    return _is_plain(value) and is_box and bool(value.scopes) and row not in value.scopes
