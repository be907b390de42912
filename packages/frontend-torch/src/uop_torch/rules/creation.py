"""Tensors that are made from numbers. One that PyTorch leaves uninitialised holds zeros."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from uop import dtypes
from uop.ir import Dim, UOp, tensors
from uop_torch.rules.operands import Operand, typed
from uop_torch.rules.table import Call, rule


@rule("full")
def full(call: Call, shape: Sequence[Dim], value: Operand, *_: Any) -> UOp:
    return tensors.expand(typed(value, call.dtype), shape)


@rule("full_like fill.Scalar fill.Tensor")
def full_like(call: Call, x: UOp, value: Operand, *_: Any) -> UOp:
    return full(call, x.shape, value)


@rule("scalar_tensor")
def scalar(call: Call, value: Operand, *_: Any) -> UOp:
    return full(call, (), value)


@rule("empty.memory_format empty_strided empty_permuted zeros _efficientzerotensor")
def zeros(call: Call, shape: Sequence[int], *_: Any) -> UOp:
    return full(call, shape, 0)


@rule("empty_like zeros_like")
def zeros_like(call: Call, x: UOp, *_: Any) -> UOp:
    return full(call, x.shape, 0)


@rule("new_empty new_empty_strided new_zeros")
def new_zeros(call: Call, x: UOp, shape: Sequence[int], *_: Any) -> UOp:
    return full(call, shape, 0)


@rule("arange.start_step")
def arange(call: Call, start: float, end: float, step: float, *_: Any) -> UOp:
    """Floats are computed in float64, as PyTorch's are."""
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return (tensors.iota(len(range(start, end, step))) * step + start).cast(dtypes.int64)
    steps = tensors.iota(math.ceil((end - start) / step))
    return steps.cast(dtypes.float64 if call.dtype.is_float else dtypes.int64) * step + start


@rule("prims::iota")
def iota(call: Call, length: int, start: int, step: int, *_: Any) -> UOp:
    return tensors.iota(length) * step + start
