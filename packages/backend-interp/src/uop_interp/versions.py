"""Versions of a memory as values: each keeps its contents, whatever is written afterwards.

They share one array, which holds the version that was used last. Every other version holds its
difference from a neighbour, so a load or a store of the latest version takes constant time.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop.ir import UOp
from uop_interp.memory import Arguments, check_positions, out_of_range
from uop_interp.rounding import Value


class Version:
    __slots__ = ("_difference", "arguments", "data", "memory")

    def __init__(self, memory: UOp, data: NDArray[Any], arguments: Arguments) -> None:
        self.memory, self.data, self.arguments = memory, data, arguments
        self._difference: tuple[Version, Any, Value] | None = None
        """A neighbour, where it differs from this version, and this version's elements there."""

    def restore(self) -> None:
        """Make the shared array hold this version."""
        path = []
        version = self
        while version._difference is not None:
            path.append((version, *version._difference))
            version = version._difference[0]
        for version, neighbour, where, elements in reversed(path):
            version._difference = None
            neighbour._replace(version, where, elements)

    def load(self, position: Value, gate: Value, lanes: int) -> Value:
        if self._difference is not None:
            self.restore()
        if gate.ndim == 0 and gate:
            elements = self._read(self._locate(position, lanes))
        else:
            elements = np.zeros(lanes, self.data.dtype)
            gate = np.broadcast_to(gate, lanes)
            elements[gate] = self.data[self._locate_some(position, gate)]
            elements = elements if lanes > 1 else elements[0]
        self.arguments.note_read(self.memory, elements)
        return elements

    def store(self, position: Value, value: Value, gate: Value) -> Version:
        if gate.ndim:
            where, value = self._locate_some(position, gate), value[gate]
        elif gate:
            where = self._locate(position, value.size)
        else:
            return self
        if self._difference is not None:
            self.restore()
        successor = Version(self.memory, self.data, self.arguments)
        self._replace(successor, where, value)
        return successor

    def _replace(self, successor: Version, where: Any, elements: Value) -> None:
        self._difference = successor, where, self._read(where)
        self.data[where] = elements

    def _read(self, where: Any) -> Value:
        return self.data[where].copy() if type(where) is slice else self.data[where]

    def _locate(self, position: Value, lanes: int) -> Any:
        size = len(self.data)
        if position.ndim:
            check_positions(self.memory, position, size)
            return position
        first = int(position)
        if first < 0 or first + lanes > size:
            raise out_of_range(self.memory, first if first < 0 else first + lanes - 1, size)
        return first if lanes == 1 else slice(first, first + lanes)

    def _locate_some(self, position: Value, gate: Value) -> Value:
        positions = (position if position.ndim else position + np.arange(gate.size))[gate]
        check_positions(self.memory, positions, len(self.data))
        return positions
