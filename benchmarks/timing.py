"""Times contenders in turns, so that a noisy machine treats them alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

PAUSE = 0.15
"""Seconds between turns, in which the last contender's threads stop spinning."""
TURN = 0.1


def median_seconds(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median over rounds of each contender's median within its turn."""
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(PAUSE)
            turns[name].append(turn(call))
    return {name: statistics.median(times) for name, times in turns.items()}


def turn(call: Callable[[], object], seconds: float = TURN, least: int = 3) -> float:
    """The median of `least` calls or more, which fill `seconds`. Others warm the caches first."""
    _calls(call, seconds / 4, 1)
    return statistics.median(_calls(call, seconds, least))


def _calls(call: Callable[[], object], seconds: float, least: int) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times
