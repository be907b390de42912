"""The kernel that sorts rows of integers on a CPU: a bitonic network, in whole vectors.

It has no branch on a key, and sizes are scalars, so one kernel serves every shape. A row has room
for a power of two of keys, and what is not used holds the largest key and is mostly skipped. A pass
takes 8 vectors through three steps in registers. Steps within a block are done one block at a time,
so they stay in cache, and blocks are what threads share.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from uop.dtypes import DType
from uop.ir import AxisKind, Dim, Signature, UOp
from uop.ir.loops import load, loop, new_range, param, renumber, store
from uop_tensor.graphs import exchanges

STEPS = 3
TILE = 1 << STEPS
"""The vectors of one pass, and the least room in a row."""
_BLOCK_BYTES = 1 << 16
_ROWS, _USED = UOp.variable("rows", 0, 1 << 40), UOp.variable("used", 1, 1 << 40)
_LEVELS = UOp.variable("levels", STEPS, 40)

_Steps = Callable[[Sequence[UOp]], Sequence[UOp]]


def _for(
    size: Dim, keys: UOp, body: Callable[[UOp, UOp], UOp], kind: AxisKind = AxisKind.ORDERED
) -> UOp:
    scope = new_range(size, kind)
    return loop(scope, [keys], lambda keys: [body(scope, keys)])[0]


def _power(level: UOp) -> UOp:
    return UOp.const(1) << level


def _spans(count: UOp, level: UOp) -> UOp:
    """How many spans of `2 ** level` vectors hold `count`."""
    return (count + _power(level) - 1) >> level


def _passes(level: UOp, down_to: int) -> UOp:
    return (level - down_to + STEPS - 1).maximum(0) // STEPS


def _merged_in_fours(vectors: Sequence[UOp]) -> Sequence[UOp]:
    pairs = [*exchanges.fold(vectors[:2]), *exchanges.fold(vectors[2:])]
    return exchanges.finish(exchanges.fold(exchanges.finish(pairs)))


class _Network:
    """Places and counts are in vectors. Level `n` merges sorted spans into ones of `2 ** n`."""

    def __init__(self, lanes: int, block_level: int) -> None:
        self.lanes, self.block_level, self.block = lanes, block_level, 1 << block_level

    def _update(self, keys: UOp, places: Sequence[UOp], steps: _Steps) -> UOp:
        vectors = steps([load(keys, place, lanes=self.lanes) for place in places])
        for place, vector in zip(places, vectors, strict=True):
            keys = store(keys, place, vector)
        return keys

    def _neighbours(self, keys: UOp, start: UOp, count: UOp, width: int, steps: _Steps) -> UOp:
        def one_group(group: UOp, keys: UOp) -> UOp:
            first = (start + group * width) * self.lanes
            return self._update(keys, [first + i * self.lanes for i in range(width)], steps)

        return _for((count + width - 1) // width, keys, one_group)

    def _pass(
        self, keys: UOp, origin: UOp, level: UOp, first: Dim, count: Dim, *, folds: bool
    ) -> UOp:
        """Three steps of the spans from `origin` on, for `count` of their tiles from `first`."""
        stride = _power(level - STEPS) * self.lanes

        def one_tile(number: UOp, keys: UOp) -> UOp:
            tile = (first + number) * self.lanes
            # As bits and not as a sum, or each of the places would get a counter of its own.
            lower = (tile & -stride) * TILE | tile & stride - 1
            upper = lower ^ stride - self.lanes if folds else lower
            offsets = [lower] * (TILE // 2) + [upper] * (TILE // 2)
            places = [origin * self.lanes + i * stride + x for i, x in enumerate(offsets)]
            return self._update(keys, places, exchanges.fold if folds else exchanges.split)

        return _for(count, keys, one_tile)

    def _across_blocks(self, keys: UOp, level: UOp, *, folds: bool) -> UOp:
        tasks, tiles = _spans(_USED, level) << level - self.block_level, self.block // TILE

        def one_task(task: UOp, keys: UOp) -> UOp:
            row = task // tasks
            first = (task - row * tasks) * tiles
            return self._pass(keys, row << _LEVELS, level, first, tiles, folds=folds)

        return _for(_ROWS * tasks, keys, one_task, AxisKind.FREE)

    def _within_blocks(self, keys: UOp, is_first: UOp, rest: UOp) -> UOp:
        """The first time, sorts each block. Later, ends a merge whose spans are at level `rest`."""
        blocks = (_USED + self.block - 1) // self.block
        once = is_first.where(1, UOp.const(0))

        def one_block(task: UOp, keys: UOp) -> UOp:
            row = task // blocks
            offset = (task - row * blocks) * self.block
            start, count = (row << _LEVELS) + offset, (_USED - offset).minimum(self.block)

            def one_pass(keys: UOp, level: UOp, times: Dim, *, folds: bool) -> UOp:
                tiles = times * (_spans(count, level) << level - STEPS)
                return self._pass(keys, start, level, 0, tiles, folds=folds)

            def one_level(number: UOp, keys: UOp) -> UOp:
                keys = one_pass(keys, STEPS + number, once, folds=True)
                level = is_first.where(number, rest)
                keys = _for(
                    _passes(level, STEPS),
                    keys,
                    lambda i, keys: one_pass(keys, level - i * STEPS, 1, folds=False),
                )
                return self._neighbours(
                    keys, start, count, TILE, lambda x: exchanges.finish(exchanges.split(x))
                )

            unsorted = once * count
            keys = self._neighbours(keys, start, unsorted, 1, lambda x: [exchanges.sort_lanes(*x)])
            keys = self._neighbours(keys, start, unsorted, 4, _merged_in_fours)
            levels = 1 + once * (_LEVELS.minimum(self.block_level) - STEPS)
            return _for(levels, keys, one_level)

        return _for(_ROWS * blocks, keys, one_block, AxisKind.FREE)

    def sort(self, keys: UOp) -> UOp:
        def one_level(number: UOp, keys: UOp) -> UOp:
            level = self.block_level + number
            passes = _passes(level, self.block_level)
            keys = _for(
                number.minimum(1),
                keys,
                lambda _, keys: self._across_blocks(keys, level, folds=True),
            )
            keys = _for(
                (passes - 1).maximum(0),
                keys,
                lambda i, keys: self._across_blocks(keys, level - (i + 1) * STEPS, folds=False),
            )
            return self._within_blocks(keys, number.eq(0), level - passes * STEPS)

        return _for(1 + (_LEVELS - self.block_level).maximum(0), keys, one_level)


@cache
def network_kernel(key: DType, lanes: int) -> UOp:
    """Sorts its buffer in place: `rows` of `2 ** levels` vectors, of which `used` hold keys."""
    block = _BLOCK_BYTES // (lanes * key.itemsize)
    keys = param(0, key, (_ROWS << _LEVELS) * lanes)
    signature = Signature("sort", 1, ("rows", "used", "levels"))
    return renumber(UOp.sink(_Network(lanes, block.bit_length() - 1).sort(keys), arg=signature))
