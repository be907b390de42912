"""What a kernel has compiled in from outside its arguments, so that a change is noticed."""

from __future__ import annotations

import builtins
from collections.abc import Hashable
from types import FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

MISSING: Any = object()
_TRUSTED_MODULES = ("math", "numpy", "uop")
"""Nobody rebinds their attributes, and every guard costs time at each call."""


def snapshot(value: Any) -> Hashable:
    """Equal only for values that compile alike. It tells 0.0 from -0.0, and 1 from True."""
    kind = type(value)  # Not `isinstance`, which the symbols of a trace answer as numbers.
    if issubclass(kind, np.ndarray | np.generic):
        return kind.__name__, value.dtype.name, value.dtype.str, value.shape, value.tobytes()
    if issubclass(kind, int | str | np.dtype | range | NoneType):
        return kind.__name__, value
    if issubclass(kind, float):
        return str(value.hex())
    if kind is MethodType:
        return _Identity(value.__self__), _Identity(value.__func__)
    if kind in (tuple, list, dict):
        return kind.__name__, *map(snapshot, value.items() if kind is dict else value)
    return _Identity(value)


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class _Item:
    """An item of any container, as an attribute that can be read again."""

    def __init__(self, container: Any, key: object) -> None:
        self._container, self._key = container, key

    @property
    def value(self) -> Any:
        try:
            return self._container[self._key]
        except LookupError:
            return MISSING


class Captures:
    """Every read from outside goes through here."""

    def __init__(self) -> None:
        self.globals: list[tuple[dict[str, Any], str, Any]] = []
        self.attributes: list[tuple[Any, str, Any]] = []
        self.containers: list[tuple[Any, Hashable]] = []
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
            self.globals.append((function.__globals__, name, value))
        return getattr(builtins, name, MISSING) if value is MISSING else value

    def attribute(self, owner: object, name: str) -> Any:
        value = getattr(owner, name, MISSING)
        is_trusted = isinstance(owner, np.dtype | np.finfo | np.iinfo) or (
            isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] in _TRUSTED_MODULES
        )
        if not is_trusted and self._is_new(owner, name):
            self.attributes.append((owner, name, value))
        return value

    def item(self, container: object, key: object) -> None:
        """Watch an item that was read, unless all of the container is watched or cannot change."""
        if type(container) is not dict and not isinstance(container, tuple | str | bytes | range):
            self.attribute(_Item(container, key), "value")

    def contents(self, container: object) -> None:
        if self._is_new(container, ""):
            self.containers.append((container, snapshot(container)))

    def are_current(self) -> bool:
        for namespace, name, then in self.globals:
            now = namespace.get(name, MISSING)
            if now is not then and snapshot(now) != snapshot(then):
                return False
        for owner, name, then in self.attributes:
            now = getattr(owner, name, MISSING)
            if now is not then and snapshot(now) != snapshot(then):
                return False
        return not self.containers or all(snapshot(x) == then for x, then in self.containers)
