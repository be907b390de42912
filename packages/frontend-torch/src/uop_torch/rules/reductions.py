"""Reductions, running reductions and sorts. PyTorch gives their dtypes."""

from __future__ import annotations

from functools import partial
from typing import Any

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop_tensor.graphs import ordering, reductions
from uop_torch.rules.operands import Dims, at_least_1d, axes_of, axis_of
from uop_torch.rules.table import Call, rule


def _reduce(op: Ops, call: Call, x: UOp, dims: Dims, keepdim: bool, *_: Any) -> UOp:
    return reductions.reduce(x.cast(call.dtype), op, axes_of(x, dims), keepdims=keepdim)


def _reduce_all(op: Ops, call: Call, x: UOp, *_: Any) -> UOp:
    return _reduce(op, call, x, None, False)


def _truth(op: Ops, call: Call, x: UOp, dims: Dims = None, keepdim: bool = False) -> UOp:
    """Unlike other reductions, these take no axes to mean none."""
    axes = () if dims == [] else axes_of(x, dims)
    return reductions.reduce(x.cast(dtypes.bool_), op, axes, keepdims=keepdim)


def _position(op: Ops, call: Call, x: UOp, dim: int | None, keepdim: bool) -> UOp:
    if not x.shape:
        return UOp.const(0, dtypes.int64)
    return reductions.position_of_extreme(x, op, dim, keepdim)


def _extreme(op: Ops, call: Call, x: UOp, dim: int, keepdim: bool) -> list[UOp]:
    return [_reduce(op, call, x, dim, keepdim), _position(op, call, x, dim, keepdim)]


def _running(op: Ops, call: Call, x: UOp, dim: int, dtype: object) -> UOp:
    return tensors.reshape(reductions.running(x, op, dim, call.dtype), x.shape)


for _names, _build, _op in (
    ("sum.dim_IntList", _reduce, Ops.ADD),
    ("prod.dim_int", _reduce, Ops.MUL),
    ("amax", _reduce, Ops.MAX),
    ("amin", _reduce, Ops.MIN),
    ("sum", _reduce_all, Ops.ADD),
    ("prod", _reduce_all, Ops.MUL),
    ("max", _reduce_all, Ops.MAX),
    ("min", _reduce_all, Ops.MIN),
    ("any any.dim any.dims", _truth, Ops.MAX),
    ("all all.dim all.dims", _truth, Ops.MIN),
    ("argmax", _position, Ops.MAX),
    ("argmin", _position, Ops.MIN),
    ("max.dim", _extreme, Ops.MAX),
    ("min.dim", _extreme, Ops.MIN),
    ("cumsum", _running, Ops.ADD),
    ("cumprod", _running, Ops.MUL),
):
    rule(_names)(partial(_build, _op))


@rule("mean.dim")
def mean(call: Call, x: UOp, dims: Dims, keepdim: bool, dtype: object) -> UOp:
    return reductions.mean(x, axes_of(x, dims), call.dtype, keepdim)


@rule("mean")
def mean_of_all(call: Call, x: UOp, dtype: object) -> UOp:
    return mean(call, x, None, False, dtype)


def _spread(
    is_root: bool, call: Call, x: UOp, dims: Dims, correction: float | None, keepdim: bool
) -> UOp:
    correction = 1 if correction is None else correction
    return reductions.spread(x, axes_of(x, dims), correction, keepdim, is_root)


def _spread_and_mean(is_root: bool, call: Call, x: UOp, dims: Dims, *rest: Any) -> list[UOp]:
    return [_spread(is_root, call, x, dims, *rest), mean(call, x, dims, rest[-1], None)]


for _name, _is_root in (("var", False), ("std", True)):
    rule(f"{_name}.correction {_name}.dim")(partial(_spread, _is_root))
    rule(f"{_name}_mean.correction")(partial(_spread_and_mean, _is_root))


def _first_in_order(call: Call, x: UOp, dim: int, descending: bool, count: int | None) -> list[UOp]:
    lines, axis = at_least_1d(x), axis_of(x, dim)
    machine = ordering.machine_of(call.device)
    order = ordering.stable_order(lines, axis, descending, machine, count if x.shape else None)
    found = ordering.reordered(lines, order, axis), order
    return [y if x.shape else tensors.reshape(y, ()) for y in found]


@rule("sort")
def sort(call: Call, x: UOp, dim: int, descending: bool) -> list[UOp]:
    return _first_in_order(call, x, dim, descending, None)


@rule("sort.stable")
def stable_sort(call: Call, x: UOp, stable: bool | None, dim: int, descending: bool) -> list[UOp]:
    return _first_in_order(call, x, dim, descending, None)


@rule("topk")
def top(call: Call, x: UOp, count: int, dim: int, largest: bool, is_sorted: bool) -> list[UOp]:
    return _first_in_order(call, x, dim, largest, count)
