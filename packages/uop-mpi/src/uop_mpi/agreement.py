"""The check that every rank is about to do the same thing.

It comes before the collectives that it describes, and is itself always the same collective. So
ranks that have parted ways still meet in it, and all learn of it with nothing yet sent or written.
A rank that ends takes part too.
"""

from __future__ import annotations

import functools
import hashlib

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from uop.errors import RankError
from uop_mpi.disagreement import ENDED, explain, users_line
from uop_mpi.waiting import wait_for_ranks


class Agreement:
    def __init__(self, communicator: MPI.Intracomm) -> None:
        self._communicator = communicator

    def require(self, what: str) -> None:
        """Return once every rank has given this text. If any gives another, all of them raise."""
        if not self._is_unanimous(what):
            raise RankError(explain(self._communicator.allgather((what, users_line()))))

    def end(self) -> None:
        """Return once every rank has ended. Until then, whatever the others require fails."""
        while not self._is_unanimous(ENDED):
            self._communicator.allgather((ENDED, ""))

    def _is_unanimous(self, what: str) -> bool:
        mine = _digest(what)
        common = np.empty_like(mine)
        wait_for_ranks(self._communicator.Iallreduce(mine, common, MPI.BAND).Test)
        return common.tobytes() == mine.tobytes()


@functools.lru_cache(maxsize=1024)
def _digest(what: str) -> NDArray[np.uint64]:
    """A hash and its complement. A bit on which any two ranks differ is lost from both by AND."""
    word = np.frombuffer(hashlib.blake2b(what.encode(), digest_size=8).digest(), np.uint64)
    return np.concatenate([word, ~word])
