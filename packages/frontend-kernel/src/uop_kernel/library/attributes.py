"""Attributes of arrays and numbers, and subscripts of what is not an array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from uop.ir import UOp, tensors
from uop.ir.node import as_node
from uop_kernel.library.elementary import where
from uop_kernel.library.rules import METHODS, Rule, stands_for
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays, indexing, regions
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.values import Number, Value, View, describe, integer, is_scalar


def attribute(builder: Builder, owner: Value, name: str) -> Value:
    if name in METHODS:
        return Rule(name, METHODS[name], (owner,))
    is_view = isinstance(owner, View)
    shape = owner.shape if is_view else ()
    if name == "dtype":
        return arrays.stored(
            owner.place.dtype if is_view else builder.scalars.type_of(owner).dtype
        ).numpy
    if name == "shape":
        return tuple(map(integer, shape))
    if name in ("ndim", "size"):
        return len(shape) if name == "ndim" else integer(tensors.product(shape))
    if name == "T":
        return transpose(builder, owner)
    known = ", ".join(sorted({*METHODS, "dtype", "shape", "ndim", "size", "T"}))
    raise RefusalError(f"in a kernel, {describe(owner)} has no `{name}`", f"It has: {known}.")


@stands_for("transpose")
def transpose(builder: Builder, x: Value) -> Value:
    return replace(x, shape=x.shape[::-1], strides=x.strides[::-1]) if isinstance(x, View) else x


def item(builder: Builder, owner: Value, key: Value) -> Value:
    """A tuple takes any integer. Anything else is a constant that takes constants."""
    if isinstance(owner, tuple) and is_scalar(key):
        key = indexing.as_integer(builder, key, "an index")
        if isinstance(key, UOp):
            return _pick(builder, owner, key)
    try:
        return owner[key]
    except (TypeError, LookupError) as error:
        raise RefusalError(
            f"cannot take the item {describe(key)} of {describe(owner)}: {error}",
            "Index an array, or give a tuple an index that is in range.",
        ) from None


def _pick(builder: Builder, items: tuple[Value, ...], index: UOp) -> Value:
    are_numbers = all(map(is_scalar, items))
    if not are_numbers:
        builder.fix(index)  # Unlike numbers, such items may have no common form.
    position = as_node(indexing.checked_index(builder, index, len(items))[0])
    chosen = items[0] if items else 0
    for number, item in enumerate(items[1:], 1):
        if are_numbers:
            chosen = where(builder, Number(position.eq(number)), item, chosen)
        else:
            chosen = regions.choose(builder, position.eq(number), _given(item), _given(chosen))
    return chosen


def _given(value: Value) -> Callable[[], Value]:
    return lambda: value
