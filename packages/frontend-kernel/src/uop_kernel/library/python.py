"""Python's built-in functions, and `uop.parallel`."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from uop import dtypes
from uop.ir import Dim, Ops, UOp
from uop.ir.node import as_node
from uop_kernel import intrinsics
from uop_kernel.library.rules import define, stands_for
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays, indexing
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.sequences import Items, Parallel, items_of, span, spell_out
from uop_kernel.translate.values import BOOL, INT, Value, View, add, describe, integer


def as_scalar(builder: Builder, x: Value) -> Value:
    """A number, or the element of an array of no dimensions."""
    x = indexing.read(builder, x) if isinstance(x, View) else x
    builder.scalars.type_of(x)
    return x


@stands_for(range)
def make_range(builder: Builder, first: Value, stop: Value = None, step: Value = 1, /) -> Items:
    given = (0, first, step) if stop is None else (first, stop, step)
    start, end, stride = (indexing.as_integer(builder, x, "an argument of `range`") for x in given)
    if stride == 0:
        raise RefusalError("the step of a `range` must not be 0", "Use a `while` loop.")
    builder.check(as_node(stride).ne(0), "ValueError", "the step of a range must not be 0")
    return span(start, end, stride)


@stands_for(intrinsics.parallel)
def _parallel(builder: Builder, first: Value, /, *others: Value) -> Parallel:
    spans = [
        items_of(builder, x) if isinstance(x, Items | range) else make_range(builder, x)
        for x in (first, *others)
    ]
    if any(items.must_unroll for items in spans):
        raise RefusalError("`uop.parallel` takes sizes and ranges", "Use a plain loop for tuples.")
    return Parallel(tuple(spans))


@stands_for(len)
def _len(builder: Builder, x: Value, /) -> Value:
    return integer(items_of(builder, x).count)


@stands_for(enumerate)
def _enumerate(builder: Builder, iterable: Value, start: Value = 0) -> Items:
    items, first = items_of(builder, iterable), indexing.as_integer(builder, start, "`start`")
    return Items(items.count, lambda n: (integer(add(first, n)), items.item(n)), items.must_unroll)


@stands_for(zip)
def _zip(builder: Builder, first: Value, /, *others: Value, strict: Value = False) -> Items:
    parts = [items_of(builder, x) for x in (first, *others)]
    count: Dim = parts[0].count
    for part in parts[1:]:
        if strict is not False and part.count is not count:
            is_equal = as_node(count).eq(part.count)
            builder.check(is_equal, "ValueError", "the arguments of zip differ in length")
        if isinstance(count, UOp) or isinstance(part.count, UOp):
            count = count if count is part.count else as_node(count).minimum(part.count)
        else:
            count = min(count, part.count)
    must_unroll = any(part.must_unroll for part in parts)
    return Items(count, lambda n: tuple(part.item(n) for part in parts), must_unroll)


@stands_for(reversed)
def _reversed(builder: Builder, sequence: Value, /) -> Items:
    items = items_of(builder, sequence)
    return Items(items.count, lambda n: items.item(items.count - 1 - n), items.must_unroll)


@stands_for(tuple, list)
def _tuple(builder: Builder, iterable: Value = (), /) -> Value:
    return tuple(spell_out(builder, iterable))


def _extreme(op: Ops, builder: Builder, first: Value, /, *others: Value) -> Value:
    values = [first, *others] if others else list(spell_out(builder, first))
    if not values:
        raise RefusalError(f"{describe(first)} has no {op.name.lower()}", "Give at least one item.")
    return reduce(partial(builder.scalars.binary, op), [as_scalar(builder, x) for x in values])


define(min, partial(_extreme, Ops.MIN))
define(max, partial(_extreme, Ops.MAX))


@stands_for(sum)
def _sum(builder: Builder, iterable: Value, /, start: Value = 0) -> Value:
    plus = partial(arrays.elementwise, builder, partial(builder.scalars.binary, Ops.ADD))
    return reduce(plus, spell_out(builder, iterable), start)


def _test_all(op: Ops, builder: Builder, iterable: Value, /) -> Value:
    flags = [_bool(builder, x) for x in spell_out(builder, iterable)]
    return reduce(partial(builder.scalars.binary, op), flags, op is Ops.AND)


define(all, partial(_test_all, Ops.AND))
define(any, partial(_test_all, Ops.OR))


@stands_for(bool)
def _bool(builder: Builder, x: Value = False, /) -> Value:
    return builder.scalars.convert(as_scalar(builder, x), BOOL)


@stands_for(int)
def to_int(builder: Builder, x: Value = 0, /) -> Value:
    x = as_scalar(builder, x)
    if type(x) is float and np.isfinite(x):
        return int(x)
    return builder.scalars.convert(x, INT)


@stands_for(float)
def _float(builder: Builder, x: Value = 0.0, /) -> Value:
    if isinstance(x, str) and x.lower().lstrip("+-") in ("inf", "infinity", "nan"):
        return float(x)
    return builder.scalars.convert(as_scalar(builder, x), builder.scalars.float)


@stands_for("item")
def _item(builder: Builder, x: Value) -> Value:
    dtype = builder.scalars.type_of(x := as_scalar(builder, x)).dtype
    return (_float if dtype.is_float else _bool if dtype is dtypes.bool_ else to_int)(builder, x)


@stands_for(pow)
def _pow(builder: Builder, base: Value, exp: Value) -> Value:
    return arrays.elementwise(builder, partial(builder.scalars.binary, Ops.POW), base, exp)


@stands_for(divmod)
def _divmod(builder: Builder, x: Value, y: Value, /) -> Value:
    steps = (partial(builder.scalars.binary, op) for op in (Ops.FLOORDIV, Ops.MOD))
    return tuple(arrays.elementwise(builder, step, x, y) for step in steps)
