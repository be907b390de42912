"""What a trace read of Python's mutable objects, which must be the same at each replay.

The check is a few passes of `map` over flat lists, so a large model adds almost no Python.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Hashable
from itertools import chain, repeat
from typing import Any

MISSING: Any = object()
_BY_VALUE = frozenset({int, str, bytes})
_cell_of = operator.attrgetter("_cell")

Place = tuple[int, Hashable]
"""The identity of a dict, and a key."""


def put(mapping: dict[Any, Any], key: Hashable, value: Any) -> None:
    if value is MISSING:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def are_alike(a: Any, b: Any) -> bool:
    """Whether no function could tell the two apart but by their identity."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, float):
        return bool(a.hex() == b.hex())
    if type(a) is tuple:
        return len(a) == len(b) and all(map(are_alike, a, b))
    return type(a) in _BY_VALUE and bool(a == b)


class Reads:
    """The notes of one trace."""

    def __init__(self) -> None:
        self.entries: dict[Place, dict[Any, Any]] = {}
        self.containers: dict[int, tuple[Any, dict[Any, Any]]] = {}
        """Each dict or list, with a copy of it from when it was first read."""
        self.numbers: dict[Place, tuple[dict[Any, Any], Any, Any]] = {}
        """For each run-time input: its dict, its value, and what stands for it."""
        self.born: dict[int, object] = {}
        """Objects that the function made, which no later call can see."""
        self._formers: dict[Place, tuple[dict[Any, Any], Any]] = {}
        self.assignments: list[tuple[dict[Any, Any], Hashable, Any]] = []
        """What a replay must do again. Filled by `undo`."""

    def assign(self, mapping: dict[Any, Any], key: Hashable) -> None:
        """Call it before the entry changes."""
        self.assigned(mapping, key, mapping.get(key, MISSING))

    def assigned(self, mapping: dict[Any, Any], key: Hashable, former: Any) -> None:
        self._formers.setdefault((id(mapping), key), (mapping, former))

    def undo(self) -> None:
        """Take back the assignments, since tracing itself changes nothing."""
        for (_, key), (mapping, former) in self._formers.items():
            self.assignments.append((mapping, key, mapping.get(key, MISSING)))
            put(mapping, key, former)
        self._formers.clear()
        self.born.clear()


class Guards:
    """Made when the trace has ended, so state that it made once counts as always there."""

    def __init__(self, reads: Reads, tensor_type: type) -> None:
        self._mappings = list(reads.entries.values())
        self._keys = [key for _, key in reads.entries]
        self._views: list[Collection[Any]] = []
        for container, _ in reads.containers.values():
            is_dict = isinstance(container, dict)
            self._views += [container.keys(), container.values()] if is_dict else [container]
        self._lengths = list(map(len, self._views))
        self._tensors: list[Any] = []
        found = self._found()
        self._tensors = list({id(x): x for x in found if isinstance(x, tensor_type)}.values())
        self._expected = self._found()

    def _found(self) -> list[Any]:
        return [
            *map(dict.get, self._mappings, self._keys, repeat(MISSING)),
            *chain.from_iterable(self._views),
            *map(_cell_of, self._tensors),
        ]

    @property
    def are_none(self) -> bool:
        return not self._keys and not self._views

    def hold(self) -> bool:
        if self.are_none:
            return True
        if list(map(len, self._views)) != self._lengths:
            return False
        found = self._found()
        if all(map(operator.is_, found, self._expected)):
            return True
        if is_alike := all(map(are_alike, found, self._expected)):
            self._expected = found
        return is_alike
