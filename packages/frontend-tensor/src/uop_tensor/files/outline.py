"""Nested state as named arrays and an outline of JSON, from which it is built again exactly.

In an outline, numbers, strings, `None` and lists stand for themselves. Anything else is an object
with one key: `tuple`, `dict` (of pairs, since a key may be no string), `tensor` or `array`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from uop import dtypes
from uop_tensor.files.safetensors import METADATA, Array, MalformedError
from uop_tensor.tensor import Tensor

LEFT_OUT = object()


def _below(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


class Outliner:
    """Names each array by its path, joined by dots. One that is met again keeps its first name."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._names: dict[Hashable, str] = {}

    def outline(self, value: Any, path: str = "") -> Any:
        if isinstance(value, Tensor):
            return {"tensor": self._name(value, (value._cell, value._view), path)}
        if isinstance(value, np.ndarray):
            native = value.astype(dtypes.as_dtype(value.dtype).numpy, copy=False)
            return {"array": self._name(native, object(), path)}
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, Mapping):
            pairs = [
                (self._key(k, path), self.outline(x, _below(path, k))) for k, x in value.items()
            ]
            return {"dict": pairs}
        if isinstance(value, list | tuple):
            items = [self.outline(item, _below(path, n)) for n, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        hint = " Save its .state_dict()." if hasattr(value, "state_dict") else ""
        raise TypeError(
            "save takes tensors, arrays, numbers, strings and None, in dicts, lists and tuples, "
            f"but {path!r} is a {type(value).__name__}.{hint}"
        )

    def _key(self, key: Any, path: str) -> Any:
        key = key.item() if isinstance(key, np.generic) else key
        if not isinstance(key, str | int):
            raise TypeError(f"save takes strings and integers as keys, not {_below(path, key)!r}")
        return key

    def _name(self, array: Array, identity: Hashable, name: str) -> str:
        if identity not in self._names:
            while name in self.arrays or name == METADATA:
                name += "'"
            self._names[identity], self.arrays[name] = name, array
        return self._names[identity]


def built(outline: Any, fetch: Callable[[str, str, str], Any], path: str = "") -> Any:
    """`fetch(kind, name, path)` gives an array, or `LEFT_OUT` to drop it from its dict."""
    match outline:
        case bool() | int() | float() | str() | None:
            return outline
        case list():
            items = (built(item, fetch, _below(path, n)) for n, item in enumerate(outline))
            return [None if item is LEFT_OUT else item for item in items]
        case {"tuple": list(parts)}:
            return tuple(built(parts, fetch, path))
        case {"dict": list(pairs)} if all(map(_is_pair, pairs)):
            found = ((key, built(value, fetch, _below(path, key))) for key, value in pairs)
            return {key: value for key, value in found if value is not LEFT_OUT}
        case {"tensor": str(name)}:
            return fetch("tensor", name, path)
        case {"array": str(name)}:
            return fetch("array", name, path)
    raise MalformedError(f"its outline is damaged at {path!r}")


def _is_pair(pair: Any) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)
