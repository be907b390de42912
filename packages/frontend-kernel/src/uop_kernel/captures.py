"""What a kernel has compiled in from outside its arguments, so that a change is noticed."""

from __future__ import annotations

import builtins
from collections.abc import Hashable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

MISSING: Any = object()
_TRUSTED_MODULES = ("math", "numpy", "uop")
"""Nobody rebinds their attributes, and every guard costs time at each call."""


def snapshot(value: object) -> Hashable:
    """Equal only for values that compile alike. It tells 0.0 from -0.0, and 1 from True."""
    if type(value) in (int, bool, str):
        return type(value), value
    if isinstance(value, np.ndarray | np.generic):
        return type(value).__name__, value.dtype.name, value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, float):
        return value.hex()
    if isinstance(value, tuple | list):
        return type(value), *map(snapshot, value)
    if isinstance(value, dict):
        return dict, *map(snapshot, value.items())
    return value if isinstance(value, int | np.dtype | range) else _Identity(value)


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class Captures:
    """Every read from outside goes through here."""

    def __init__(self) -> None:
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._attributes: list[tuple[Any, str, Any]] = []
        self._contents: list[tuple[Any, Hashable]] = []
        self._seen: set[tuple[int, str]] = set()

    def _is_new(self, owner: object, name: str) -> bool:
        is_new = (id(owner), name) not in self._seen
        self._seen.add((id(owner), name))
        return is_new

    def name(self, function: FunctionType, name: str) -> Any:
        """What a name that is not local means in a function, or `MISSING`."""
        if name in function.__code__.co_freevars:
            assert function.__closure__ is not None
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            try:
                return self.attribute(cell, "cell_contents")
            except ValueError:
                return MISSING
        value = function.__globals__.get(name, MISSING)
        if self._is_new(function.__globals__, name):
            self._globals.append((function.__globals__, name, value))
        return getattr(builtins, name, MISSING) if value is MISSING else value

    def attribute(self, owner: object, name: str) -> Any:
        value = getattr(owner, name, MISSING)
        is_trusted = isinstance(owner, np.dtype | np.finfo | np.iinfo) or (
            isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] in _TRUSTED_MODULES
        )
        if not is_trusted and self._is_new(owner, name):
            self._attributes.append((owner, name, value))
        return value

    def contents(self, container: object) -> None:
        if self._is_new(container, ""):
            self._contents.append((container, snapshot(container)))

    def are_current(self) -> bool:
        for namespace, name, value in self._globals:
            if namespace.get(name, MISSING) is not value and _differ(namespace.get(name), value):
                return False
        for owner, name, value in self._attributes:
            if (now := getattr(owner, name, MISSING)) is not value and _differ(now, value):
                return False
        return not self._contents or all(snapshot(x) == then for x, then in self._contents)


def _differ(a: object, b: object) -> bool:
    """Another container differs even if it is equal, since only the old one is watched."""
    return not isinstance(a, int | float | np.generic) or snapshot(a) != snapshot(b)
