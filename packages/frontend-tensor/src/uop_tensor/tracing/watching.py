"""How an object with mutable state, such as a module or an optimiser, takes part in `jit`.

What a trace reads through these joins its signature, or becomes a run-time input. Outside a trace
each of them is the plain Python operation.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from uop.errors import TraceError
from uop.ir import UOp
from uop_tensor.tensor import Tensor
from uop_tensor.tracing.guards import MISSING, Reads, are_alike
from uop_tensor.tracing.scalars import Scalars
from uop_tensor.tracing.symbols import Symbol, symbol
from uop_tensor.tracing.trace import ACTIVE

Container = TypeVar("Container", bound=dict[Any, Any] | list[Any])
_attribute = object.__getattribute__


class Watched:
    """An attribute that a trace reads is guarded, and so are the items of a dict or list in one.

    A replay repeats the assignment of a Python value. Rebinding a tensor in a trace is an error.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if (trace := ACTIVE.get()) is not None:
            trace.reads.born[id(self)] = self
        return self

    if not TYPE_CHECKING:  # A type checker would take every name for an attribute.

        def __getattribute__(self, name):
            if ACTIVE.get() is not None:
                _note_read(self, name)
            return _attribute(self, name)

        def __setattr__(self, name, value):
            _note_assignment(self, name, value)
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        _note_assignment(self, name, MISSING)
        object.__delattr__(self, name)


def _reads_for(owner: object) -> Reads | None:
    trace = ACTIVE.get()
    return None if trace is None or id(owner) in trace.reads.born else trace.reads


def _note_read(owner: object, name: str) -> None:
    if (reads := _reads_for(owner)) is not None:
        attributes = _attribute(owner, "__dict__")
        if name == "__dict__":
            watch(attributes)
        elif isinstance(value := lookup(attributes, name), dict | list):
            _watch_nested(reads, value)


def _watch_nested(reads: Reads, outermost: dict[Any, Any] | list[Any]) -> None:
    """A subclass decides for itself which of its items a trace has read."""
    pending = [outermost]
    while pending:
        container = pending.pop()
        if id(container) not in reads.containers and type(watch(container)) in (dict, list):
            pending += [x for x in _items_of(container).values() if isinstance(x, dict | list)]


def _note_assignment(owner: object, name: str, value: Any) -> None:
    if (reads := _reads_for(owner)) is not None:
        attributes = _attribute(owner, "__dict__")
        former = attributes.get(name)
        if former is not value and (isinstance(former, Tensor) or isinstance(value, Tensor)):
            raise _rebound(f"{type(owner).__name__}.{name}")
        reads.assign(attributes, name)


def _rebound(what: str) -> TraceError:
    tracer = trace.transform if (trace := ACTIVE.get()) else "jit"
    return TraceError(
        f"{what} was bound to another tensor while {tracer} traced, which only records what is "
        "done to tensors. Write into the old one (state[...] = value), or return the new one."
    )


def lookup(mapping: dict[Any, Any], key: Hashable, default: Any = None) -> Any:
    """`mapping.get(key, default)`. A call that would find something else traces again."""
    if (trace := ACTIVE.get()) is not None:
        trace.reads.entries[id(mapping), key] = mapping
    return mapping.get(key, default)


def watch(container: Container) -> Container:
    """The dict or list. A call that finds other items in it traces again."""
    trace = ACTIVE.get()
    if trace is not None and id(container) not in trace.reads.containers:
        trace.reads.containers[id(container)] = container, _items_of(container)
    return container


def _items_of(container: dict[Any, Any] | list[Any]) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def live(mapping: dict[Any, Any], key: Hashable) -> Any:
    """`mapping[key]`. A number, or a tuple or list of them, is read again at each replay."""
    trace, value = ACTIVE.get(), mapping[key]
    if trace is None:
        return value
    place, numbers = (id(mapping), key), trace.reads.numbers
    if place not in numbers:
        if _is_number(value):
            traced = _input(trace.scalars, mapping, key)
        elif type(value) in (tuple, list) and all(map(_is_number, value)):
            count = len(value)
            trace.scalars.derive(lambda: len(mapping[key]) == count)
            traced = tuple([_input(trace.scalars, mapping, key, n) for n in range(count)])
        else:
            return lookup(mapping, key)
        numbers[place] = mapping, value, traced
    return numbers[place][2]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or isinstance(value, np.floating | np.integer)


def _number_at(holder: Any, *path: Hashable) -> Any:
    for key in path:
        holder = holder[key]
    return holder.item() if isinstance(holder, np.generic) else holder


def _input(scalars: Scalars, mapping: dict[Any, Any], *path: Hashable) -> Any:
    found = scalars.derive(partial(_number_at, mapping, *path))
    return symbol(found, scalars) if isinstance(found, UOp) else found


@contextmanager
def outside_trace() -> Iterator[None]:
    """A block that runs as if nothing were traced, to make state that outlives the trace."""
    outer = ACTIVE.get()
    try:
        ACTIVE.set(None)
        yield
    finally:
        ACTIVE.set(outer)


def note_counters(reads: Reads) -> None:
    """At the end of a trace, count each number that it put in a watched dict as an assignment."""
    for container, before in reads.containers.values():
        for key, value in container.items() if isinstance(container, dict) else ():
            former = before.get(key, MISSING)
            is_plain = isinstance(value, Symbol | int | float | np.number)
            is_live = (id(container), key) in reads.numbers
            if is_plain and not (is_live or isinstance(former, Tensor) or are_alike(former, value)):
                reads.assigned(container, key, former)


def require_unchanged(reads: Reads) -> None:
    """At the end of a trace, refuse the changes to what it read that no replay would repeat."""
    for (_, key), (mapping, value, _) in reads.numbers.items():
        if not are_alike(mapping.get(key), value):
            raise TraceError(
                f"{key!r} was changed while jit traced, which a replay would not do again. Change "
                "it between calls: step a schedule outside the jit function."
            )
    reads.numbers.clear()
    for container, before in reads.containers.values():
        after = _items_of(container)
        for key, value in before.items():
            if isinstance(value, Tensor) and after.get(key) is not value:
                raise _rebound(f"the item {key!r} of a {type(container).__name__}")
