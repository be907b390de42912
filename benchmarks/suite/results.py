"""The results of a run: a JSON file of parts, each of named records, written as each one comes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._parts: dict[str, Record] = json.loads(path.read_bytes()) if path.exists() else {}

    def __getitem__(self, part: str) -> Record:
        return self._parts.get(part, {})

    def put(self, part: str, name: str, record: Any) -> None:
        self._parts.setdefault(part, {})[name] = record
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_suffix(".tmp")
        unfinished.write_text(json.dumps(self._parts, indent=1), encoding="utf-8")
        unfinished.replace(self.path)

    def put_row(self, part: str, name: str, row: Record) -> Record:
        """Libraries that were not run this time keep what they had."""
        if earlier := self[part].get(name):
            kept = {x: {**found, "is_earlier": True} for x, found in earlier["libraries"].items()}
            row = row | {"libraries": kept | row["libraries"]}
        self.put(part, name, row)
        return row


def seconds_of(row: Record) -> dict[str, float]:
    """By library, for those that gave the right answer."""
    return {x: found["seconds"] for x, found in row["libraries"].items() if "seconds" in found}


def rival(row: Record, peers: tuple[str, ...] | None = None) -> str | None:
    """The fastest of these peers, or of all."""
    seconds = seconds_of(row)
    timed = [x for x in peers or seconds if x != "uop" and x in seconds]
    return min(timed, key=seconds.__getitem__, default=None)


def ratio(row: Record, peers: tuple[str, ...] | None = None) -> float | None:
    """uop's time over its rival's."""
    seconds, peer = seconds_of(row), rival(row, peers)
    return seconds["uop"] / seconds[peer] if peer and "uop" in seconds else None
