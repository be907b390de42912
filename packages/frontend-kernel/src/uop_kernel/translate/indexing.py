"""Subscripts of arrays: their checks, and what assigning to one does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from uop import dtypes
from uop.ir import Dim, Ops, UOp, loops
from uop.ir.node import as_node
from uop.ir.shapes import as_dim
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.scalars import ON_BOOLEANS
from uop_kernel.translate.slices import Bounds, select
from uop_kernel.translate.values import Number, Value, View, add, describe, is_scalar, multiply
from uop_kernel.translate.wrapping import is_natural

ATOMIC_OPS = frozenset({Ops.ADD, Ops.SUB, Ops.MUL, Ops.MAX, Ops.MIN, Ops.AND, Ops.OR, Ops.XOR})


def as_integer(builder: Builder, value: Value, role: str) -> Dim:
    if isinstance(value, View) and not value.shape:
        value = Number(arrays.load(builder, value))
    if not is_scalar(value) or not builder.scalars.type_of(value).dtype.is_integer:
        advice = "Convert it with `int(x)`." if is_scalar(value) else "Give one integer."
        raise RefusalError(f"{role} must be an integer, not {describe(value)}", advice)
    if isinstance(value, Number) and value.node.dtype is dtypes.uint64:
        value = Number(value.node.minimum(dtypes.index.max))  # Or it would count from the end.
    return as_dim(builder.scalars.node(value, dtypes.index))


def subscript(builder: Builder, view: View, key: Value) -> View:
    """The view that a key selects. One element is a view of no dimensions."""
    keys = list(key) if type(key) is tuple else [key]
    used = sum(key is not None and key is not ... for key in keys)
    if used > len(view.shape):
        raise RefusalError(
            f"{used} indices are too many for {describe(view)}",
            f"Give at most {len(view.shape)}.",
        )
    gap = next((n for n, key in enumerate(keys) if key is ...), len(keys))
    keys[gap : gap + 1] = [slice(None)] * (len(view.shape) - used)
    axes = zip(view.shape, view.strides, strict=True)
    kept: list[tuple[Dim, Dim]] = []
    offset, guard = view.offset, view.guard
    for item in keys:
        if item is None:
            kept.append((1, 0))
            continue
        size, stride = (1, 0) if item is ... else next(axes)
        if isinstance(item, slice):
            (start, count, step), assertion = select(builder, _bounds_of(builder, item), size)
            kept.append((count, multiply(stride, step)))
        else:
            start, assertion = checked_index(builder, as_integer(builder, item, "an index"), size)
        guard = builder.later(guard, assertion)
        offset = add(offset, multiply(start, stride))
    shape, strides = tuple(size for size, _ in kept), tuple(stride for _, stride in kept)
    return View(view.place, shape, strides, offset, guard)


def checked_index(builder: Builder, index: Dim, size: Dim) -> tuple[Dim, UOp | None]:
    """The position of an index on an axis, and the assertion that it is in range."""
    high = as_node(index).bounds.high
    if builder.settings.wraparound and not is_natural(as_node(index)):
        wrapped = add(index, size)
        index = wrapped if high < 0 else (as_node(index) < 0).where(as_node(wrapped), index)
    node = as_node(index)
    if not builder.settings.boundscheck or (node.op is Ops.RANGE and node.src[0] is as_node(size)):
        return index, None
    limits = [limit for limit in (node >= 0, node < size) if not limit.bounds.low]
    condition = limits[0] & limits[1] if len(limits) == 2 else (*limits, loops.TRUE)[0]
    return index, builder.check(condition, "IndexError", "an index is out of range")


def _bounds_of(builder: Builder, key: slice) -> Bounds:
    start, stop, stride = (
        None if part is None else as_integer(builder, part, "a bound of a slice")
        for part in (key.start, key.stop, key.step)
    )
    problem, advice = "the step of a slice must be a constant other than 0", "Use a `range` loop."
    (step,) = builder.constants([1 if stride is None else stride], problem, advice)
    if step == 0:
        raise RefusalError(problem, advice)
    return Bounds(start, stop, step)


def read(builder: Builder, view: View) -> Value:
    """What a subscript evaluates to."""
    return view if view.shape else Number(arrays.load(builder, view))


def row(builder: Builder, view: View, index: Dim) -> Value:
    """An item along the first axis, at an index that is known to be in range."""
    offset = add(view.offset, multiply(index, view.strides[0]))
    return read(
        builder, replace(view, shape=view.shape[1:], strides=view.strides[1:], offset=offset)
    )


def assign(builder: Builder, target: View, value: Value) -> None:
    dtype = target.place.dtype
    if is_scalar(value) and not arrays.is_small(target) and target.place.is_memory:
        node = builder.scalars.node(value, dtype)
        arrays.fill_with(builder, target, lambda at: node)
        return
    is_like = isinstance(value, View) and len(value.shape) == len(target.shape)
    if is_like and not arrays.is_small(value) and not arrays.is_small(target):
        _copy_in(builder, target, value)
        return
    shape = arrays.small_shape(builder, target)
    items = arrays.broadcast(arrays.elements_of(builder, value), shape)
    for at, item in zip(arrays.points(shape), items, strict=True):
        arrays.store(builder, target, at, builder.scalars.node(item, dtype))


def _copy_in(builder: Builder, target: View, source: View) -> None:
    """Assign one large array to another of its shape."""
    for have, need in zip(source.shape, target.shape, strict=True):
        if have is not need:
            fits = builder.check(as_node(have).eq(need), "ValueError", "the two shapes differ")
            source = replace(source, guard=builder.later(source.guard, fits))
    if source.place is target.place:  # They may overlap.
        source = arrays.copy_of(builder, source, source.place.dtype)
    arrays.fill_with(
        builder, target, lambda at: arrays.load(builder, source, at).cast(target.place.dtype)
    )


def is_atomic(builder: Builder, target: View, op: Ops | None) -> bool:
    """Whether `target op= value` is an atomic update here."""
    return op in ATOMIC_OPS and target.place.is_memory and builder.is_shared(target.place)


def update(builder: Builder, target: View, op: Ops, value: Value) -> Sequence[Value]:
    """Combine a value into each element of a view in one step, and give the old elements."""
    dtype, shape = target.place.dtype, arrays.small_shape(builder, target)
    items = arrays.broadcast(arrays.elements_of(builder, value), shape)
    if not is_atomic(builder, target, op):
        old = arrays.elements_of(builder, target).items
        new = list(map(partial(builder.scalars.binary, op), old, items))
        for at, item in zip(arrays.points(shape), new, strict=True):
            arrays.store(builder, target, at, builder.scalars.node(item, dtype))
        return old
    old = []
    for at, item in zip(arrays.points(shape), items, strict=True):
        result = builder.scalars.binary(op, Number(UOp.const(0, dtype)), item).node.dtype
        is_narrowed = op in (Ops.MAX, Ops.MIN) and dtype.is_integer and result is not dtype
        if result.is_float != dtype.is_float or result.is_bool != dtype.is_bool or is_narrowed:
            raise RefusalError(
                f"cannot update an array of {dtype} with {describe(item)} atomically",
                f"Convert the value first, with `np.{dtype}(x)`.",
            )
        node = builder.scalars.node(item, dtype)
        step = ON_BOOLEANS[op] if dtype.is_bool else Ops.ADD if op is Ops.SUB else op
        old.append(
            Number(arrays.atomic(builder, target, at, step, -node if op is Ops.SUB else node))
        )
    return old
