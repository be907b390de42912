"""Takes nested tuples, lists, slices, dicts and dataclasses apart, and puts them together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from uop.errors import TraceError
from uop_tensor.tensor import Tensor
from uop_tensor.tracing.scalars import exactly


class Branch(NamedTuple):
    type: Any
    keys: tuple[Hashable, ...] | range
    factory: Any = None
    """That of a `defaultdict`."""
    spelling: Hashable = None
    """Tells apart a dict's keys that are equal, such as 1 and True. Strings need none."""


Structure = tuple[Branch | None, ...]
"""In prefix order. `None` is a leaf."""

_LEAVES = frozenset({Tensor, int, float, bool, str, type(None)})
_STRINGS = frozenset({str})
_MAX_BRANCHES_ON_A_PATH = 1000


def _split(value: Any) -> tuple[Branch, Sequence[Any]] | None:
    kind = type(value)
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return Branch(kind, range(len(value))), value
    if kind is slice:
        return Branch(kind, range(3)), (value.start, value.stop, value.step)
    if kind is dict or kind is OrderedDict or kind is defaultdict:
        keys, factory = tuple(value), getattr(value, "default_factory", None)
        spelling = None if _STRINGS.issuperset(map(type, keys)) else exactly(keys)
        return Branch(kind, keys, factory, spelling), [*value.values()]
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        fields.update(getattr(value, "__dict__", {}))
        return Branch(kind, tuple(fields)), [*fields.values()]
    return None


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves = []
    structure: list[Branch | None] = []
    path = [iter((tree,))]
    while path:
        for value in path[-1]:
            parts = None if type(value) in _LEAVES else _split(value)
            if parts is None:
                leaves.append(value)
                structure.append(None)
                continue
            if len(path) > _MAX_BRANCHES_ON_A_PATH:
                raise TraceError(
                    f"jit cannot pass a {type(value).__name__} that contains itself, or nests "
                    f"deeper than {_MAX_BRANCHES_ON_A_PATH:,}"
                )
            structure.append(parts[0])
            path.append(iter(parts[1]))
            break
        else:
            path.pop()
    return leaves, tuple(structure)


def unflatten(leaves: Sequence[Any], structure: Structure) -> Any:
    remaining = list(leaves)
    built: list[Any] = []
    for branch in reversed(structure):
        if branch is None:
            built.append(remaining.pop())
        else:
            built.append(_join(branch, [built.pop() for _ in branch.keys]))
    return built[0]


def _join(branch: Branch, children: list[Any]) -> Any:
    kind = branch.type
    if kind is slice:
        return slice(*children)
    if isinstance(branch.keys, range):
        return kind(children) if kind is tuple or kind is list else kind._make(children)
    items = zip(branch.keys, children, strict=True)
    if issubclass(kind, dict):
        return kind(branch.factory, items) if kind is defaultdict else kind(items)
    instance = object.__new__(kind)  # Its `__post_init__` has run already, on the original.
    for name, child in items:
        object.__setattr__(instance, str(name), child)
    return instance


def spread(prefix: Any, tree: Any, name: str) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` that lies at it or above it."""
    found = []
    pairs = [(prefix, tree)]
    while pairs:
        given, part = pairs.pop()
        if (above := _split(given)) is None:
            found += [given] * len(flatten(part)[0])
            continue
        below = _split(part)
        if below is None or set(above[0].keys) != set(below[0].keys):
            has = "no parts" if below is None else f"the parts {list(below[0].keys)}"
            raise TypeError(
                f"{name} has the parts {list(above[0].keys)}, where the {type(part).__name__} "
                f"that it is for has {has}"
            )
        by_key = dict(zip(above[0].keys, above[1], strict=True))
        pairs += reversed(
            [(by_key[key], x) for key, x in zip(below[0].keys, below[1], strict=True)]
        )
    return found
