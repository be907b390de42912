"""Decides which sizes of one program get code of their own. The others share code for any size.

It counts calls and work, never time, so a program is given the same code on every run. Sizes are
judged when they are first seen, and then keep their code unless they turn out to be hot.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

GUESSES = 6
"""How many sizes may have been compiled for nothing, before large work stops getting its own."""
_LARGE_WORK = 1 << 18
"""For each node of the graph, since a compile takes time in proportion to their number."""
_HOT_CALLS = 8
"""Hot sizes have come this many times as often as it takes to repay a guess."""
_HOT_WEIGHT = 16
_CALL_WEIGHT = 1 / 64
"""What a call counts for however small it is, where large work counts for 1."""
_COMPILE_WEIGHT = 4096
"""So much work takes about as long as its compile."""
_DOUBLING = 8
"""After each so many sizes have their own code, the next ones need twice the calls."""
_REMEMBERED = 1024


class Usage:
    """Of one set of sizes. Whoever runs them adds to `calls`, and asks again when it is `due`."""

    __slots__ = ("calls", "due", "is_own", "may_repay", "weight")

    def __init__(self, weight: float) -> None:
        self.weight = weight
        self.calls = 0
        self.due: float = 0
        self.is_own = False
        self.may_repay = weight >= 1


class Variants:
    """Threads may race here, which at worst changes when some sizes are compiled."""

    def __init__(self, first: int) -> None:
        """The `first` sizes get their own code whatever their work."""
        self._first = first
        self._guesses = GUESSES
        self._owners = 0
        self._usages: dict[Hashable, Usage] = {}

    def count(self, sizes: Hashable, work: Callable[[], float]) -> Usage:
        """Note a call. `work` gives its operations for each node of the graph, and is a guess."""
        usage = self._usages.get(sizes) or self._meet(sizes, work() / _LARGE_WORK)
        usage.calls += 1
        if usage.calls >= usage.due:
            self._review(usage)
        return usage

    def _meet(self, sizes: Hashable, weight: float) -> Usage:
        if len(self._usages) >= self._owners + _REMEMBERED:
            self._usages = {key: x for key, x in list(self._usages.items()) if x.is_own}
        usage = self._usages[sizes] = Usage(weight)
        is_guessed = weight >= 1 and self._guesses > 0
        usage.is_own = is_guessed or self._owners < self._first
        self._guesses -= is_guessed
        self._owners += usage.is_own
        return usage

    def _review(self, usage: Usage) -> None:
        weight = usage.weight + _CALL_WEIGHT
        # The doubling ends the compiles of a loop that uses each of its sizes a few times.
        repeats = max(min(2 << self._owners // _DOUBLING, _COMPILE_WEIGHT / weight), 2)
        hot = max(_HOT_CALLS * repeats, _HOT_WEIGHT / weight)
        if usage.calls >= repeats and usage.may_repay:
            usage.may_repay = False
            self._guesses = min(self._guesses + 1, GUESSES)
        if usage.calls >= hot and not usage.is_own:
            usage.is_own = True
            self._owners += 1
        usage.due = repeats if usage.may_repay else math.inf if usage.is_own else hot
