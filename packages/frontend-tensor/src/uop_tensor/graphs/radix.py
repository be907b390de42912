"""The kernel that sorts long rows: a stable radix sort, from the lowest byte of the keys up.

Its work is linear. Sizes are scalars, so one kernel serves every shape. Each row is cut into chunks
of one length, and a pass over a byte is three parallel loops: count each chunk's digits, add up the
counts across the chunks, and move each chunk's elements. No two iterations write one place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir import AxisKind, Dim, Signature, Space, UOp
from uop.ir.loops import alloc, load, loop, new_range, param, renumber, store

DIGIT_BITS = 8
_DIGITS = 1 << DIGIT_BITS
_ROWS, _CHUNKS, _LENGTH = (UOp.variable(name, 0, 1 << 40) for name in ("rows", "chunks", "length"))


class _Elements(NamedTuple):
    keys: UOp
    places: UOp
    """Where each key was in its row at the start."""


class _Tallies(NamedTuple):
    counts: UOp
    """For each chunk, a number for each digit."""
    totals: UOp
    """The same for each row."""


def _for(
    size: Dim, kind: AxisKind, carried: Sequence[UOp], body: Callable[..., Sequence[UOp]]
) -> tuple[UOp, ...]:
    scope = new_range(size, kind)
    return loop(scope, carried, lambda *carries: body(scope, *carries))


def _digit(key: UOp, shift: UOp) -> UOp:
    return ((key >> shift.cast(key.dtype)) & _DIGITS - 1).cast(dtypes.index)


def _count(keys: UOp, shift: UOp, counts: UOp) -> UOp:
    zero = UOp.const(0, counts.dtype.scalar)

    def one_chunk(chunk: UOp, counts: UOp) -> Sequence[UOp]:
        def clear(digit: UOp, counts: UOp) -> Sequence[UOp]:
            return [store(counts, chunk * _DIGITS + digit, zero)]

        def tally(i: UOp, counts: UOp) -> Sequence[UOp]:
            slot = chunk * _DIGITS + _digit(load(keys, chunk * _LENGTH + i), shift)
            return [store(counts, slot, load(counts, slot) + 1)]

        cleared = _for(_DIGITS, AxisKind.ORDERED, [counts], clear)
        return _for(_LENGTH, AxisKind.ORDERED, cleared, tally)

    return _for(_ROWS * _CHUNKS, AxisKind.FREE, [counts], one_chunk)[0]


def _accumulate(tallies: _Tallies) -> _Tallies:
    """Each count becomes the number of that digit in the row's earlier chunks."""
    zero = UOp.const(0, tallies.counts.dtype.scalar)

    def one_row(row: UOp, *carried: UOp) -> Sequence[UOp]:
        def one_digit(digit: UOp, counts: UOp, totals: UOp) -> Sequence[UOp]:
            def add(chunk: UOp, counts: UOp, total: UOp) -> Sequence[UOp]:
                slot = (row * _CHUNKS + chunk) * _DIGITS + digit
                return store(counts, slot, total), total + load(counts, slot)

            counts, total = _for(_CHUNKS, AxisKind.ORDERED, [counts, zero], add)
            return counts, store(totals, row * _DIGITS + digit, total)

        return _for(_DIGITS, AxisKind.FREE, carried, one_digit)

    return _Tallies(*_for(_ROWS, AxisKind.FREE, tallies, one_row))


def _pass(
    source: _Elements, target: _Elements, tallies: _Tallies, shift: UOp
) -> tuple[_Elements, _Tallies]:
    """`target`, holding `source` in the order of one digit."""
    counts, totals = _accumulate(
        tallies._replace(counts=_count(source.keys, shift, tallies.counts))
    )

    def one_chunk(chunk: UOp, cursors: UOp, *target: UOp) -> Sequence[UOp]:
        row = chunk // _CHUNKS

        def skip_lower_digits(digit: UOp, cursors: UOp, lower: UOp) -> Sequence[UOp]:
            slot = chunk * _DIGITS + digit
            cursors = store(cursors, slot, load(cursors, slot) + lower)
            return cursors, lower + load(totals, row * _DIGITS + digit)

        def move(i: UOp, cursors: UOp, keys: UOp, places: UOp) -> Sequence[UOp]:
            key, place = (load(memory, chunk * _LENGTH + i) for memory in source)
            slot = chunk * _DIGITS + _digit(key, shift)
            cursor = load(cursors, slot)
            to = row * _CHUNKS * _LENGTH + cursor.cast(dtypes.index)
            return store(cursors, slot, cursor + 1), store(keys, to, key), store(places, to, place)

        start = [cursors, UOp.const(0, cursors.dtype.scalar)]
        cursors, _ = _for(_DIGITS, AxisKind.ORDERED, start, skip_lower_digits)
        return _for(_LENGTH, AxisKind.ORDERED, [cursors, *target], move)

    counts, *moved = _for(_ROWS * _CHUNKS, AxisKind.FREE, [counts, *target], one_chunk)
    return _Elements(*moved), _Tallies(counts, totals)


@cache
def sorting_kernel(key: DType, place: DType, *, is_adaptive: bool) -> UOp:
    """Sorts its buffers `keys` and `places` in place, given `rows`, `chunks` and their `length`.

    A round is two passes, to a spare copy and back. An adaptive kernel reads the number of rounds
    from a third buffer, for keys whose high bytes may all be 0.
    """
    size = _ROWS * _CHUNKS * _LENGTH

    def scratch(dtype: DType, size: UOp) -> UOp:
        return alloc(dtype, size, space=Space.GLOBAL)

    def one_round(number: UOp, *carried: UOp) -> Sequence[UOp]:
        home, spare, tallies = _Elements(*carried[:2]), _Elements(*carried[2:4]), carried[4:]
        shift = number * (2 * DIGIT_BITS)
        spare, tallies = _pass(home, spare, _Tallies(*tallies), shift)
        home, tallies = _pass(spare, home, tallies, shift + DIGIT_BITS)
        return *home, *spare, *tallies

    memories = [
        *(param(0, key, size), param(1, place, size), scratch(key, size), scratch(place, size)),
        *(scratch(place, _ROWS * _CHUNKS * _DIGITS), scratch(place, _ROWS * _DIGITS)),
    ]
    rounds: Dim = max(key.bits // (2 * DIGIT_BITS), 1)
    if is_adaptive:
        rounds = load(param(2, dtypes.int32, 1), 0).cast(dtypes.index)
    ends = _for(rounds, AxisKind.ORDERED, memories, one_round)
    signature = Signature("sort", 2 + is_adaptive, ("rows", "chunks", "length"))
    return renumber(UOp.sink(*ends[:2], arg=signature))
