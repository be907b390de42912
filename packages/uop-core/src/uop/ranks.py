"""The processes that run one program together, under a launcher such as `mpiexec`.

Without a launcher, or without a plugin for it, a process is a world of its own and loads nothing.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from uop.catalog import DEFAULT_DEVICE, LAUNCHER_VARIABLES

__all__ = ["World", "world"]


class World(NamedTuple):
    """This process's place among those that run the program."""

    rank: int
    size: int
    seed: int
    """Random, and the same on every rank. `uop.random` starts from it."""
    share_of_cores: float = 1.0
    """The part of the cores that it may run on which other ranks leave to it."""

    def devices(self, kind: str = DEFAULT_DEVICE) -> list[str]:
        """A device for each rank, to give to `shard`."""
        return [f"{kind}:{rank}" for rank in range(self.size)]


WorldFactory = Callable[[], World | None]
"""Joins the other ranks, or gives `None` if the launcher is not its own."""


@cache
def world() -> World:
    """The rank of this process and the number of ranks: 0 and 1 without a launcher."""
    if any(name in os.environ for name in LAUNCHER_VARIABLES):
        from uop.plugins.registry import worlds  # noqa: PLC0415

        for join in worlds():
            if (joined := join()) is not None:
                return joined
    return World(rank=0, size=1, seed=int.from_bytes(os.urandom(8)))
