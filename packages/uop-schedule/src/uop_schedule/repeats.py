"""Gives one kernel to the iterations of a Python loop that was unrolled into one graph.

Their kernels differ only in constants. Each constant that differs becomes a scalar argument whose
value is that constant, so every launch computes just what it did before.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, Signature, UOp
from uop.runtime.lookup.capture import Capture, Template
from uop.runtime.lookup.lifting import Numbers, variable_for
from uop.runtime.schedule import KernelCall

MAX_EXACT_OFFSETS = 3
"""The most kernels that differ only in offsets and scalars, which cost little as variables."""
MAX_EXACT_SIZES = 12
"""The most that differ in sizes."""
MAX_EXACT_LARGE = 100
"""The same where code for any size would be felt, as in the layers of a deep network."""
LARGE_FLOPS = 1 << 22

_SIZED = (Ops.RANGE, Ops.PARAM, Ops.ALLOC)


class _Variant(NamedTuple):
    kernel: UOp
    numbers: Numbers
    variables: Sequence[UOp]


class _Shared(NamedTuple):
    kernel: UOp
    scalars: Numbers
    """The constants to pass after the call's own scalars."""


def share_kernels(calls: Sequence[KernelCall], kernels: Iterable[UOp]) -> tuple[KernelCall, ...]:
    """The calls, with one general kernel wherever many of `kernels` have one structure."""
    distinct = dict.fromkeys(kernels)
    families: dict[Template, list[_Variant]] = {}
    for kernel in distinct if len(distinct) > MAX_EXACT_OFFSETS else ():
        capture = Capture(kernel.src)
        template = capture.finish(kernel.src, ())
        variant = _Variant(kernel, tuple(capture.numbers), capture.variables)
        families.setdefault(template, []).append(variant)
    large = {call.kernel for call in calls if call.flops.bounds.low >= LARGE_FLOPS}
    shared: dict[UOp, _Shared] = {}
    for template, variants in families.items():
        is_large = not large.isdisjoint(variant.kernel for variant in variants)
        for group in _groups(template, variants, MAX_EXACT_LARGE if is_large else MAX_EXACT_SIZES):
            shared.update(_generalize(template, group))
    return tuple(
        call._replace(kernel=new.kernel, scalars=call.scalars + new.scalars)
        if (new := shared.get(call.kernel))
        else call
        for call in calls
    )


def _users(template: Template) -> list[Ops]:
    """The op that uses each number."""
    return [op for op, *_, sources in template.entries for s in sources if isinstance(s, DType)]


def _groups(template: Template, variants: list[_Variant], most: int) -> list[list[_Variant]]:
    if len(variants) <= MAX_EXACT_OFFSETS:
        return []
    layout = [
        position
        for position, op in enumerate(_users(template))
        if op in (*_SIZED, Ops.MUL, Ops.FLOORDIV, Ops.MOD)
        and variants[0].numbers[position].dtype is dtypes.index
    ]
    by_layout: dict[Hashable, list[_Variant]] = {}
    for variant in variants:
        key = tuple(variant.numbers[position] for position in layout)
        by_layout.setdefault(key, []).append(variant)
    if len(by_layout) > most:
        return [variants]
    return [group for group in by_layout.values() if len(group) > MAX_EXACT_OFFSETS]


def _generalize(template: Template, group: list[_Variant]) -> Iterator[tuple[UOp, _Shared]]:
    first = group[0]
    signature: Signature = first.kernel.arg
    columns = list(zip(*[variant.numbers for variant in group], strict=True))
    sizes = {column for column, op in zip(columns, _users(template), strict=True) if op in _SIZED}
    changing = [column for column in dict.fromkeys(columns) if len(set(column)) > 1]
    lifted = {
        column: variable_for(f"s{number}", column, column in sizes)
        for number, column in enumerate(changing, len(signature.scalars))
    }
    numbers = [lifted.get(column, column[0]) for column in columns]
    results = template.build(numbers, first.variables, (), lambda check: check)
    is_resized = any(variant.kernel.arg.name != signature.name for variant in group)
    name = re.sub(r"\d+", "n", signature.name) if is_resized else signature.name
    scalars = (*signature.scalars, *(variable.arg.name for variable in lifted.values()))
    kernel = UOp.sink(*results, arg=Signature(name, signature.buffers, scalars))
    for place, variant in enumerate(group):
        yield variant.kernel, _Shared(kernel, tuple(column[place] for column in changing))
