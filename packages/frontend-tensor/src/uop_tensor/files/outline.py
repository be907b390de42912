"""Nested state as named arrays and an outline of JSON, from which it is built again exactly.

In an outline, numbers, strings, `None` and lists stand for themselves. Anything else is an object
with one key: `tuple`, `dict` (of pairs, since a key may be no string), `tensor` or `array`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from uop import dtypes
from uop_tensor.files.safetensors import METADATA, Array, MalformedError
from uop_tensor.tensor import Tensor

LEFT_OUT = object()
MAX_DEPTH = 100
MAX_PATH = 4096
"""Characters. Each path copies its parent's, so one long key could cost far more than its bytes."""
_Plain = bool | int | float | str | None


class Place(NamedTuple):
    """Where a value is in the state: its keys, joined by dots, and how many they are."""

    path: str = ""
    depth: int = 0

    def below(self, key: object) -> Place:
        path = f"{self.path}.{key}" if self.path else str(key)
        if self.depth >= MAX_DEPTH or len(path) > MAX_PATH:
            raise ValueError(
                f"the state at {path[:60]!r} contains itself, nests deeper than {MAX_DEPTH}, or "
                f"has keys of over {MAX_PATH} characters in all"
            )
        return Place(path, self.depth + 1)


_TOP = Place()


class Outliner:
    """Names each array by its path, joined by dots. One that is met again keeps its first name."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._names: dict[Hashable, str] = {}

    def outline(self, value: Any, place: Place = _TOP) -> Any:
        if isinstance(value, Tensor):
            return {"tensor": self._name(value, (value._cell, value._view), place.path)}
        if isinstance(value, np.ndarray):
            native = value.astype(dtypes.as_dtype(value.dtype).numpy, copy=False)
            return {"array": self._name(native, object(), place.path)}
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, _Plain):
            return value

        def inner(key: object, item: Any) -> Any:
            return item if isinstance(item, _Plain) else self.outline(item, place.below(key))

        if isinstance(value, Mapping):
            return {"dict": [(self._key(k, place), inner(k, x)) for k, x in value.items()]}
        if isinstance(value, list | tuple):
            items = [inner(n, item) for n, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        hint = " Save its .state_dict()." if hasattr(value, "state_dict") else ""
        raise TypeError(
            "save takes tensors, arrays, numbers, strings and None, in dicts, lists and tuples, "
            f"but {place.path!r} is a {type(value).__name__}.{hint}"
        )

    def _key(self, key: Any, place: Place) -> Any:
        key = key.item() if isinstance(key, np.generic) else key
        if not isinstance(key, str | int):
            path = place.below(key).path
            raise TypeError(f"save takes strings and integers as keys, not {path!r}")
        return key

    def _name(self, array: Array, identity: Hashable, name: str) -> str:
        if identity not in self._names:
            name = name.encode(errors="backslashreplace").decode()  # A header is UTF-8.
            while name in self.arrays or name == METADATA:
                name += "'"
            self._names[identity], self.arrays[name] = name, array
        return self._names[identity]


def built(outline: Any, fetch: Callable[[str, str, str], Any], place: Place = _TOP) -> Any:
    """`fetch(kind, name, path)` gives an array, or `LEFT_OUT` to drop it from its dict."""

    def inner(key: object, item: Any) -> Any:
        if isinstance(item, _Plain):
            return item
        try:
            below = place.below(key)
        except ValueError as error:
            raise MalformedError(str(error)) from None
        return built(item, fetch, below)

    match outline:
        case list():
            items = [inner(n, item) for n, item in enumerate(outline)]
            return [None if item is LEFT_OUT else item for item in items]
        case {"tuple": list(parts)}:
            return tuple(built(parts, fetch, place))
        case {"dict": list(pairs)} if all(map(_is_pair, pairs)):
            found = [(key, inner(key, value)) for key, value in pairs]
            return {key: value for key, value in found if value is not LEFT_OUT}
        case {"tensor": str(name)}:
            return fetch("tensor", name, place.path)
        case {"array": str(name)}:
            return fetch("array", name, place.path)
    raise MalformedError(f"its outline is damaged at {place.path!r}")


def _is_pair(pair: Any) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)
