"""`uop.atomic_add` and its kin. Outside a parallel loop they are plain updates."""

from __future__ import annotations

from functools import partial

from uop.ir import Ops
from uop_kernel import intrinsics
from uop_kernel.library.rules import define
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays, indexing
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.values import Value, View, describe


def _atomic(op: Ops, builder: Builder, array: Value, index: Value, value: Value, /) -> Value:
    if not isinstance(array, View):
        raise RefusalError(
            f"an atomic takes an array first, not {describe(array)}",
            "Give the array and the index apart, as in `uop.atomic_add(a, i, x)`.",
        )
    target = indexing.subscript(builder, array, index)
    old = indexing.update(builder, target, op, value)
    return arrays.from_elements(builder, arrays.Elements(arrays.small_shape(builder, target), old))


for _op in (Ops.ADD, Ops.SUB, Ops.MIN, Ops.MAX, Ops.AND, Ops.OR, Ops.XOR):
    define(getattr(intrinsics, f"atomic_{_op.name.lower()}"), partial(_atomic, _op))
