"""How the ranks of one machine divide its cores."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Sequence


def own_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def share_among(mine: Collection[int], everyones: Sequence[Collection[int]]) -> float:
    """Each core is divided among the ranks that may run on it, so a launcher's binding holds."""
    users = Counter(core for cores in everyones for core in cores)
    return sum(1 / users[core] for core in mine) / len(mine)
