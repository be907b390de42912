"""Makes arrays, and reads and writes their elements.

A small array of a constant shape is a node for each element, and any other is memory. Both are seen
through views, so rows, slices and transposes write through as NumPy's do.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir import AxisKind, Dim, Group, Ops, UOp, loops, tensors
from uop.ir.node import as_node
from uop_kernel.source import RefusalError
from uop_kernel.translate.builder import MAX_UNROLLED, Builder
from uop_kernel.translate.facts import Topic
from uop_kernel.translate.values import (
    Number,
    Value,
    View,
    add,
    describe,
    multiply,
    row_major,
)

MAX_SCALARISED = 16
"""The most elements of a new array that are kept out of memory."""
_MAX_ELEMENTS = 2**48
_AT_LAUNCH = Group.ELEMENTWISE | {Ops.CONST, Ops.VARIABLE}


class Elements(NamedTuple):
    """The scalars of an array, in row-major order."""

    shape: tuple[int, ...]
    items: Sequence[Value]


def small_array(
    builder: Builder,
    dtype: DType,
    elements: Elements,
    *,
    key: Hashable | None = None,
    origins: Iterable[Hashable] = (),
) -> View:
    key = key or builder.new_key()
    nodes = tuple(builder.scalars.node(item, dtype) for item in elements.items)
    if builder.facts.get(Topic.IN_MEMORY, key):
        version = loops.alloc(dtype, len(nodes), *builder.open_scopes)
        for position, node in enumerate(nodes):
            version = loops.store(version, position, node)
        place = builder.add_place(key, dtype, version, origins)
    else:
        place = builder.add_place(key, dtype, nodes, origins)
    return View(place, elements.shape, row_major(elements.shape))


def from_elements(builder: Builder, elements: Elements) -> Value:
    """An array of the elements' common dtype, or the one scalar of no dimensions."""
    if not elements.shape:
        return elements.items[0]
    kinds = [builder.scalars.type_of(item) for item in elements.items] or [builder.scalars.float]
    dtype = stored(kinds[0].dtype)
    for kind in kinds:
        dtype = dtypes.promote(dtype, stored(kind.dtype))
    return small_array(builder, dtype, elements)


def stored(dtype: DType) -> DType:
    return dtypes.int64 if dtype is dtypes.index else dtype


def new_array(builder: Builder, dtype: DType, shape: tuple[Dim, ...], fill: Value | None) -> View:
    """With no `fill`, the contents are undefined."""
    for size in shape:
        builder.check(as_node(size) >= 0, "ValueError", "an array cannot have a negative size")
    shape = tuple(at_least_zero(size) for size in shape)
    size = tensors.product(shape)
    if isinstance(size, int) and size <= MAX_SCALARISED and all(isinstance(n, int) for n in shape):
        constant = tuple(n for n in shape if isinstance(n, int))
        return small_array(builder, dtype, Elements(constant, [0 if fill is None else fill] * size))
    if not is_known_at_launch(size):
        builder.constants(
            shape,
            "the size of a new array must be known when the kernel starts",
            "Compute it from shapes and scalar arguments, or use a size that is always enough.",
        )
    key = builder.new_key()
    is_in_loop = any(scope.site is not None for scope in builder.scopes)
    if builder.facts.get(Topic.RETURNED, key) and not is_in_loop:
        place = builder.add_buffer(key, dtype, size)
    else:
        memory = loops.alloc(dtype, size, *builder.open_scopes)
        fits = _check_total_size(builder, shape)
        place = builder.add_place(key, dtype, memory if fits is None else loops.after(memory, fits))
    if fill is not None:
        node = builder.scalars.node(fill, dtype)
        fill_with(builder, View(place, (size,), (1,)), lambda at: node)
    return View(place, shape, row_major(shape))


def at_least_zero(size: Dim) -> Dim:
    if isinstance(size, int):
        return max(size, 0)
    return size if size.bounds.low >= 0 else size.maximum(0)


def _check_total_size(builder: Builder, shape: tuple[Dim, ...]) -> UOp | None:
    """In floats, since the product of the sizes could wrap to a number that can be allocated."""
    if math.prod(as_node(size).bounds.high for size in shape) <= _MAX_ELEMENTS:
        return None
    total = reduce(UOp.__mul__, [as_node(size).cast(dtypes.float32) for size in shape])
    return builder.check(total <= _MAX_ELEMENTS, "MemoryError", "this array is too large")


def is_known_at_launch(dim: Dim) -> bool:
    nodes = as_node(dim).toposort(lambda node: node.op in _AT_LAUNCH)
    return bool(nodes) and all(source.op in _AT_LAUNCH for node in nodes for source in node.src)


def position_of(view: View, at: Sequence[Dim]) -> Dim:
    position = view.offset
    for index, stride in zip(at, view.strides, strict=True):
        position = add(position, multiply(index, stride))
    return position


def guarded(view: View, position: Dim) -> UOp:
    return as_node(position) if view.guard is None else loops.after(as_node(position), view.guard)


def load(builder: Builder, view: View, at: Sequence[Dim] = ()) -> UOp:
    position, contents = position_of(view, at), builder.contents(view.place)
    if isinstance(contents, UOp):
        inside_loops = not builder.settings.boundscheck
        version = builder.version(view.place, inside_loops=inside_loops)
        return loops.load(version, guarded(view, position))
    chosen = UOp.const(0, view.place.dtype)
    if isinstance(position, int):
        return contents[position] if 0 <= position < len(contents) else chosen
    for candidate, element in enumerate(contents):
        chosen = position.eq(candidate).where(element, chosen) if candidate else element
    return chosen


def store(builder: Builder, view: View, at: Sequence[Dim], node: UOp) -> None:
    position, contents = position_of(view, at), builder.contents(view.place)
    if isinstance(contents, UOp):
        contents = loops.store(builder.version(view.place), guarded(view, position), node)
    elif isinstance(position, int):
        contents = tuple(node if n == position else old for n, old in enumerate(contents))
    else:
        contents = tuple(position.eq(n).where(node, old) for n, old in enumerate(contents))
    builder.write(view.place, contents)


def atomic(builder: Builder, view: View, at: Sequence[Dim], op: Ops, node: UOp) -> UOp:
    """Combine a node into an element of a memory, and give the old element."""
    position = guarded(view, position_of(view, at))
    version, old = loops.atomic(builder.version(view.place), position, node, op)
    builder.write(view.place, version)
    return old


def fill_with(builder: Builder, view: View, element: Callable[[Sequence[UOp]], UOp]) -> None:
    """Write every element of a view of memory, in loops. `element` must not read that memory."""
    ranges = [loops.new_range(size, AxisKind.FREE) for size in view.shape]
    versions = [builder.version(view.place)]
    for scope in ranges:
        versions.append(loops.carry(scope, versions[-1], 0))
    version = loops.store(versions[-1], guarded(view, position_of(view, ranges)), element(ranges))
    for scope, carry in zip(reversed(ranges), reversed(versions), strict=False):
        (version,) = loops.results(loops.Loop(scope, loops.TRUE, (carry,), (version,)).node())
    builder.write(view.place, version)


def copy_of(builder: Builder, view: View, dtype: DType) -> View:
    """A copy of an array that is not small."""
    copy = new_array(builder, dtype, view.shape, None)
    fill_with(builder, copy, lambda at: load(builder, view, at).cast(dtype))
    return copy


def is_small(view: View) -> bool:
    sizes = [size for size in view.shape if isinstance(size, int)]
    return len(sizes) == len(view.shape) and math.prod(sizes) <= MAX_UNROLLED


def small_shape(builder: Builder, view: View) -> tuple[int, ...]:
    problem = f"only an array of at most {MAX_UNROLLED} elements can be used as one value"
    advice = "Write a loop over its elements."
    shape = builder.constants(view.shape, problem, advice)
    if math.prod(shape) > MAX_UNROLLED:
        raise RefusalError(f"{problem}, and this is {describe(view)}", advice)
    return shape


def points(shape: Sequence[int]) -> Iterable[tuple[int, ...]]:
    return itertools.product(*map(range, shape))


def elements_of(builder: Builder, value: Value) -> Elements:
    """The current elements of an array, of nested tuples, or of a scalar."""
    if isinstance(value, View):
        shape = small_shape(builder, value)
        return Elements(shape, [Number(load(builder, value, at)) for at in points(shape)])
    if type(value) is not tuple:
        builder.scalars.type_of(value)
        return Elements((), [value])
    rows = [elements_of(builder, item) for item in value]
    shapes = list(dict.fromkeys(row.shape for row in rows)) or [()]
    if len(shapes) > 1:
        raise RefusalError(
            f"the rows of an array must have one shape, but have {shapes[0]} and {shapes[1]}",
            "Give every row the same length.",
        )
    return Elements((len(rows), *shapes[0]), [item for row in rows for item in row.items])


def broadcast(elements: Elements, shape: tuple[int, ...]) -> Sequence[Value]:
    own = elements.shape
    while len(own) > len(shape) and own[0] == 1:
        own = own[1:]
    own = (1,) * (len(shape) - len(own)) + own
    if len(own) != len(shape) or any(n not in (1, m) for n, m in zip(own, shape, strict=True)):
        raise RefusalError(
            f"cannot broadcast the shape {elements.shape} to {shape}",
            "Sizes must be equal, or 1, counting from the last axis.",
        )
    strides = [0 if n == 1 else math.prod(own[axis + 1 :]) for axis, n in enumerate(own)]
    return [elements.items[sum(map(int.__mul__, at, strides))] for at in points(shape)]


def elementwise(builder: Builder, function: Callable[..., Value], *operands: Value) -> Value:
    """Apply a function of scalars, with broadcasting."""
    if not any(isinstance(x, View) or type(x) is tuple for x in operands):
        return function(*operands)
    arrays = [
        from_elements(builder, elements_of(builder, x)) if type(x) is tuple else x for x in operands
    ]
    given = [elements_of(builder, x) for x in arrays]
    columns = itertools.zip_longest(*(x.shape[::-1] for x in given), fillvalue=1)
    shape = tuple(0 if 0 in sizes else max(sizes) for sizes in columns)[::-1]
    items = list(map(function, *(broadcast(x, shape) for x in given)))
    return from_elements(builder, Elements(shape, items))
