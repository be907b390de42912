"""The check that every rank is about to do the same thing.

It comes before the collectives that it describes, and is itself always the same collective. So
ranks that have parted ways still meet in it, and all learn of it with nothing yet sent or written.
A rank that ends takes part too.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import textwrap
import traceback
from collections.abc import Sequence

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from uop.errors import RankError
from uop_mpi.waiting import wait_for_ranks

_ENDED = "has reached the end of its program"
_CONTEXT = 150
"""Characters that a message shows of a long description, on each side of the first difference."""


class Agreement:
    def __init__(self, communicator: MPI.Intracomm) -> None:
        self._communicator = communicator

    def require(self, what: str) -> None:
        """Return once every rank has given this text. If any gives another, all of them raise."""
        if not self._is_unanimous(what):
            raise RankError(explain(self._communicator.allgather((what, _users_line()))))

    def end(self) -> None:
        """Return once every rank has ended. Until then, whatever the others require fails."""
        while not self._is_unanimous(_ENDED):
            self._communicator.allgather((_ENDED, ""))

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


def _users_line() -> str:
    for frame, line in traceback.walk_stack(None):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("uop", "contextlib") and not package.startswith("uop_"):
            return f"{frame.f_code.co_filename}:{line}"
    return ""


def explain(answers: Sequence[tuple[str, str]]) -> str:
    """From what each rank was about to do, and at which line."""
    groups: dict[tuple[str, str], list[int]] = {}
    for rank, answer in enumerate(answers):
        groups.setdefault(answer, []).append(rank)
    texts = {what for what, _ in groups} - {_ENDED}
    columns = enumerate(itertools.zip_longest(*texts))
    same = next((place for place, letters in columns if len(set(letters)) > 1), 0)
    lines = ["the ranks disagree on what comes next:"]
    for (what, line), ranks in groups.items():
        shown = what if what == _ENDED else _excerpt(what, same).replace("\n", "; ")
        lines.append(f"  {name_ranks(ranks)}{f', at {line}' if line else ''}: {shown}")
    advice = (
        "Every rank must shard the same shapes, and compute and read sharded tensors in the same "
        "order. Read a value on all ranks, even if only one prints it."
    )
    return "\n".join(lines + textwrap.wrap(advice, 100))


def _excerpt(text: str, middle: int) -> str:
    start, stop = max(middle - _CONTEXT, 0), middle + _CONTEXT
    return f"{'...' if start else ''}{text[start:stop]}{'...' if stop < len(text) else ''}"


def name_ranks(ranks: Sequence[int]) -> str:
    """Such as `rank 3`, or `ranks 0-2, 4`."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    spans = (str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(spans)}"
