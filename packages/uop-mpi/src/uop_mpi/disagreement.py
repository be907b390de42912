"""The message for ranks that disagree: who was about to do what, and at which line."""

from __future__ import annotations

import itertools
import textwrap
import traceback
from collections.abc import Sequence

ENDED = "has reached the end of its program"
_CONTEXT = 150
"""Characters that a message shows of a long description, on each side of the first difference."""


def users_line() -> str:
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
    texts = {what for what, _ in groups} - {ENDED}
    columns = enumerate(itertools.zip_longest(*texts))
    same = next((place for place, letters in columns if len(set(letters)) > 1), 0)
    lines = ["the ranks disagree on what comes next:"]
    for (what, line), ranks in groups.items():
        shown = what if what == ENDED else _excerpt(what, same).replace("\n", "; ")
        lines.append(f"  {_name_ranks(ranks)}{f', at {line}' if line else ''}: {shown}")
    advice = (
        "Every rank must shard the same shapes, and compute and read sharded tensors in the same "
        "order. Read a value on all ranks, even if only one prints it."
    )
    return "\n".join(lines + textwrap.wrap(advice, 100))


def _excerpt(text: str, middle: int) -> str:
    start, stop = max(middle - _CONTEXT, 0), middle + _CONTEXT
    return f"{'...' if start else ''}{text[start:stop]}{'...' if stop < len(text) else ''}"


def _name_ranks(ranks: Sequence[int]) -> str:
    """Such as `rank 3`, or `ranks 0-2, 4`."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    spans = (str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(spans)}"
