"""What a `for` can run over: anything with a length, and an item for each index."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

from uop.ir import Dim
from uop_kernel.source import RefusalError
from uop_kernel.translate import indexing
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.slices import trip_count
from uop_kernel.translate.values import Value, View, add, describe, from_python, integer, multiply

MAX_ITEMS = 1024
"""The most items that a comprehension, an unpacking or a `sum` spells out."""


@dataclass(frozen=True)
class Items:
    count: Dim
    item: Callable[[Dim], Value]
    must_unroll: bool = False
    """Its items can be had only at constant indices."""


@dataclass(frozen=True)
class Parallel:
    """What `uop.parallel` gives."""

    spans: tuple[Items, ...]


def span(start: Dim, stop: Dim, step: Dim) -> Items:
    count = trip_count(start, stop, step)
    return Items(count, lambda index: integer(add(start, multiply(index, step))))


def items_of(builder: Builder, value: Value) -> Items:
    if isinstance(value, Items):
        return value
    if isinstance(value, range):
        return span(value.start, value.stop, value.step)
    if isinstance(value, tuple):
        return Items(
            len(value), lambda index: from_python(value[cast(int, index)]), must_unroll=True
        )
    if isinstance(value, View) and value.shape:
        return Items(value.shape[0], partial(indexing.row, builder, value))
    if isinstance(value, Parallel):
        raise RefusalError(
            "`uop.parallel` can only follow the `in` of a `for`", "Use `range` here."
        )
    raise RefusalError(
        f"cannot iterate over {describe(value)}", "Use a range, an array or a tuple."
    )


def spell_out(builder: Builder, value: Value) -> Iterator[Value]:
    """Every item, where their number is a constant."""
    items = items_of(builder, value)
    problem = f"the number of items must be a constant of at most {MAX_ITEMS} here"
    (count,) = builder.constants([items.count], problem, "Use a `for` loop.")
    if count > MAX_ITEMS:
        raise RefusalError(f"{problem}, but is {count}", "Use a `for` loop.")
    builder.count(count)
    return map(items.item, range(count))
