"""How a value crosses a point where paths meet: as a fixed form around a list of nodes.

The forms of the values on each path are joined. Arrays that are not views of one memory cross as a
copy, which remembers its origins so that a write cannot make the copy and an origin disagree.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Dim, UOp
from uop.ir.node import as_node
from uop.ir.shapes import as_dim
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays
from uop_kernel.translate.builder import MAX_UNROLLED, Builder
from uop_kernel.translate.scalars import join as join_types
from uop_kernel.translate.sequences import Items
from uop_kernel.translate.values import (
    Number,
    ScalarType,
    Unusable,
    Value,
    View,
    describe,
    is_scalar,
    number,
)

Sizes = tuple[int | None, ...]
"""`None` is a size that is not a constant."""


@dataclass(frozen=True)
class ArrayForm:
    dtype: DType
    shape: Sizes
    origins: frozenset[Hashable]
    memory: Hashable | None = None
    """The key of the place that it is a view of, or `None` for a copy."""
    strides: Sizes = ()


@dataclass(frozen=True)
class TupleForm:
    items: tuple[Form, ...]


@dataclass(frozen=True)
class FixedForm:
    """An object that is known at compile time."""

    identity: Hashable
    value: Value = field(compare=False)


Form = ScalarType | ArrayForm | TupleForm | FixedForm | Unusable


def form_of(builder: Builder, value: Value, depth: int) -> Form:
    """The form of a value that is leaving all but the first `depth` of the open scopes."""
    if is_scalar(value):
        return builder.scalars.type_of(value)
    if isinstance(value, Unusable):
        return value
    if type(value) is tuple:
        return _tuple_form([form_of(builder, item, depth) for item in value])
    if isinstance(value, Items):
        return Unusable("a range cannot leave a branch or a loop", "Keep its bounds in variables.")
    if not isinstance(value, View):
        return FixedForm(value if isinstance(value, str) else id(value), value)
    place = value.place
    if isinstance(contents := builder.state.contents.get(place), Unusable):
        return contents
    form = ArrayForm(place.dtype, _sizes(value.shape), place.origins)
    if place.is_memory and len(place.scopes) <= depth:
        return replace(form, memory=place.key, strides=_sizes(value.strides))
    if not arrays.is_small(value):
        return Unusable(
            f"{describe(value)} cannot leave the branch or the loop that made it",
            "Make the array before the branch or the loop.",
        )
    return form


def _sizes(dims: tuple[Dim, ...]) -> Sizes:
    return tuple(dim if isinstance(dim, int) else None for dim in dims)


def _tuple_form(items: list[Form]) -> Form:
    return next((x for x in items if isinstance(x, Unusable)), TupleForm(tuple(items)))


def join(a: Form, b: Form, name: str) -> Form:
    if isinstance(a, Unusable) or a == b:
        return a
    if isinstance(b, Unusable):
        return b
    if isinstance(a, ScalarType) and isinstance(b, ScalarType):
        joined = join_types(a, b)
        if a.dtype.is_float or b.dtype.is_float or not joined.dtype.is_float:
            return joined
    if isinstance(a, TupleForm) and isinstance(b, TupleForm) and len(a.items) == len(b.items):
        return _tuple_form([join(x, y, name) for x, y in zip(a.items, b.items, strict=True)])
    if isinstance(a, ArrayForm) and isinstance(b, ArrayForm) and (found := _join_arrays(a, b)):
        return found
    return Unusable(
        f"{name} is {_describe(a)} on one path, and {_describe(b)} on another",
        "Give it one type on every path, or use two names. Large arrays cannot be swapped or "
        "chosen: index one array that holds both.",
    )


def _join_arrays(a: ArrayForm, b: ArrayForm) -> ArrayForm | None:
    if len(a.shape) != len(b.shape):
        return None
    pairs = list(zip(a.shape, b.shape, strict=True))
    if a.memory is not None and a.memory == b.memory:
        strides = tuple(x if x == y else None for x, y in zip(a.strides, b.strides, strict=True))
        return replace(a, shape=tuple(x if x == y else None for x, y in pairs), strides=strides)
    shape = [y if x is None else x for x, y in pairs if x == y or None in (x, y)]
    sizes = tuple(size for size in shape if size is not None)
    if len(sizes) < len(pairs) or math.prod(sizes) > MAX_UNROLLED:
        return None
    return ArrayForm(dtypes.promote(a.dtype, b.dtype), sizes, a.origins | b.origins)


def _describe(form: Form) -> str:
    if isinstance(form, ArrayForm):
        sizes = ", ".join("n" if size is None else str(size) for size in form.shape)
        return f"an array ({form.dtype}[{sizes}])"
    if isinstance(form, TupleForm):
        return f"a tuple of {len(form.items)}"
    return repr(form.value) if isinstance(form, FixedForm) else f"a number ({form})"


def flatten(builder: Builder, value: Value, form: Form) -> list[UOp]:
    """The nodes of a value, in a form that its own has been joined into."""
    if isinstance(form, ScalarType):
        return [builder.scalars.node(value, form.dtype)]
    if isinstance(form, TupleForm):
        pairs = zip(value, form.items, strict=True)
        return [node for item, part in pairs for node in flatten(builder, item, part)]
    if not isinstance(form, ArrayForm):
        return []
    if form.memory is None:
        elements = arrays.elements_of(builder, value)
        if elements.shape != form.shape:
            raise RefusalError(
                f"an array has the shape {elements.shape} on one path, and {form.shape} on another",
                "Give it one shape on every path, or use two names.",
            )
        return [builder.scalars.node(item, form.dtype) for item in elements.items]
    dims = zip((*value.shape, *value.strides), (*form.shape, *form.strides), strict=True)
    offset = arrays.guarded(value, value.offset)
    return [offset, *(as_node(dim) for dim, known in dims if known is None)]


def rebuild(builder: Builder, form: Form, nodes: Iterator[UOp], key: Hashable) -> Value:
    """The value that takes its nodes from `nodes`. `key` names any array that this makes."""
    if isinstance(form, ScalarType):
        return number(next(nodes), form.weak)
    if isinstance(form, TupleForm):
        return tuple(rebuild(builder, part, nodes, (key, n)) for n, part in enumerate(form.items))
    if not isinstance(form, ArrayForm):
        return form.value if isinstance(form, FixedForm) else form
    if form.memory is None:
        shape = tuple(size for size in form.shape if size is not None)
        elements = arrays.Elements(shape, [Number(next(nodes)) for _ in arrays.points(shape)])
        return arrays.small_array(builder, form.dtype, elements, key=key, origins=form.origins)
    offset = as_dim(next(nodes))
    sizes = tuple(as_dim(next(nodes)) if size is None else size for size in form.shape)
    strides = tuple(as_dim(next(nodes)) if size is None else size for size in form.strides)
    return View(builder.places[form.memory], sizes, strides, offset)


def from_earlier_iteration(builder: Builder, form: Form, depth: int) -> Form:
    """An array that the last iteration made is not the one that this iteration makes there."""
    if isinstance(form, TupleForm):
        return TupleForm(tuple(from_earlier_iteration(builder, x, depth) for x in form.items))
    if not isinstance(form, ArrayForm):
        return form
    places = builder.places
    inner = {key for key in form.origins if key in places and len(places[key].scopes) > depth}
    return replace(form, origins=(form.origins - inner) | {("earlier", key) for key in inner})
