"""The steps of a bitonic sort that stay in registers, on vectors of integers.

A list of vectors stands for their lanes, end to end. Every exchange leaves the smaller key at the
lower place, so a tail of the largest key never moves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from uop.ir import Ops, UOp

_CHEAP_SHUFFLE_BYTES = 16
"""Interleaving two vectors is one instruction within parts of this size."""


def _picked(vectors: Sequence[UOp], places: Iterable[int]) -> UOp:
    dtype = vectors[0].dtype
    found = (divmod(place, dtype.lanes) for place in places)
    lanes = (UOp(Ops.LANE, dtype.scalar, (vectors[number],), lane) for number, lane in found)
    return UOp(Ops.VECTOR, dtype, tuple(lanes))


def _halving(start: int) -> list[int]:
    """`start`, which is a power of two or 0, and each one below it."""
    return [start >> shift for shift in range(start.bit_length())]


def _exchanged(vectors: Sequence[UOp], partner: Callable[[int], int]) -> list[UOp]:
    return [
        x.minimum(vectors[partner(i)]) if i < partner(i) else vectors[partner(i)].maximum(x)
        for i, x in enumerate(vectors)
    ]


def split(vectors: Sequence[UOp], distance: int | None = None) -> list[UOp]:
    """Exchanges between whole vectors that are `distance` apart, then half of that, down to 1."""
    for step in _halving(len(vectors) // 2 if distance is None else distance):
        vectors = _exchanged(vectors, step.__xor__)
    return list(vectors)


def fold(vectors: Sequence[UOp]) -> list[UOp]:
    """The first steps of merging two sorted halves: each key meets its mirror image, then `split`.

    The upper half's lanes stay reversed, which leaves each vector as bitonic as it would be.
    """
    half, lanes = len(vectors) // 2, vectors[0].dtype.lanes
    upper = [_picked([x], reversed(range(lanes))) for x in vectors[half:]]
    return split(_exchanged([*vectors[:half], *upper], (2 * half - 1).__xor__), half // 2)


def sort_lanes(vector: UOp) -> UOp:
    lanes = vector.dtype.lanes
    for span in reversed(_halving(lanes)[:-1]):
        for mask in (span - 1, *_halving(span // 4)):
            other = _picked([vector], (lane ^ mask for lane in range(lanes)))
            places = (lane + lanes * (lane > lane ^ mask) for lane in range(lanes))
            vector = _picked([vector.minimum(other), vector.maximum(other)], places)
    return vector


def finish(vectors: Sequence[UOp]) -> list[UOp]:
    """Each of an even number of bitonic vectors, sorted."""
    return [x for i in range(0, len(vectors), 2) for x in _finish_pair(vectors[i : i + 2])]


def _finish_pair(pair: Sequence[UOp]) -> list[UOp]:
    """Two vectors trade lanes so that partners face each other, and no comparison is wasted."""
    dtype = pair[0].dtype
    lanes, part = dtype.lanes, _CHEAP_SHUFFLE_BYTES // dtype.scalar.itemsize
    held = list(range(2 * lanes))  # The place that each lane of the pair stands for.
    for distance in _halving(lanes // 2):
        if distance >= part:
            low = [lane + (lanes - distance) * bool(lane & distance) for lane in range(lanes)]
            high = [place + distance for place in low]
        else:
            low = [i - i % part + i % part // 2 + lanes * (i % 2) for i in range(lanes)]
            high = [place + part // 2 for place in low]
        pair = split([_picked(pair, low), _picked(pair, high)])
        held = [held[place] for place in (*low, *high)]
    return [_picked(pair, map(held.index, range(start, start + lanes))) for start in (0, lanes)]
