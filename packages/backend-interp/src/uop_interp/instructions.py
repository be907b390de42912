"""The loop-level ops that are functions of their sources' values. A vector is a 1-D array."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from uop.errors import CompileError
from uop.ir import Group, Ops, UOp
from uop_interp import reductions
from uop_interp.elementwise import Function, function_for, function_of
from uop_interp.rounding import Value, narrow, widen
from uop_interp.versions import Version


class FailedAssertionError(Exception):
    """Leaves the kernel, once an `ASSERT` has written its number."""


def instruction_of(node: UOp) -> Function:
    if node.op in Group.ELEMENTWISE:
        return function_of(node)
    if node.op not in _INSTRUCTIONS:
        raise CompileError(f"interp cannot run {node!r} in a loop-level kernel")
    return _INSTRUCTIONS[node.op](node)


def _load(node: UOp) -> Function:
    lanes = node.dtype.lanes
    return lambda version, position, gate: version.load(position, gate, lanes)


def _atomic(node: UOp) -> Function:
    dtype = node.src[2].dtype
    combine = function_for(node.arg, dtype, dtype)

    def atomic(version: Version, position: Value, value: Value) -> tuple[Version, Value]:
        old = version.load(position, np.True_, 1)
        return version.store(position, combine(old, value), np.True_), old

    return atomic


def _assert(node: UOp) -> Function:
    def check(status: Version, holds: Value) -> Version:
        if not holds:
            status.store(np.int64(0), np.int32(node.arg), np.True_)
            raise FailedAssertionError
        return status

    return check


def _matrix_multiply_add(node: UOp) -> Function:
    m, n, k = node.arg
    dtype = node.dtype.scalar

    def multiply(a: Value, b: Value, c: Value) -> Value:
        a, b, c = (widen(x) if dtype.is_float else x.astype(dtype.numpy) for x in (a, b, c))
        terms = np.reshape(a, (m, k, 1)) * np.reshape(b, (1, k, n))
        total = terms.sum(axis=1, dtype=terms.dtype).reshape(np.shape(c)) + c
        return narrow(total, dtype) if dtype.is_float else total

    return multiply


def _first(value: Value, *_: Value) -> Value:
    return value


_INSTRUCTIONS: dict[Ops, Callable[[UOp], Function]] = {
    Ops.RESULT: lambda node: operator.itemgetter(node.arg),
    Ops.AFTER: lambda _: _first,
    Ops.PREFETCH: lambda _: _first,
    Ops.BARRIER: lambda _: _first,
    Ops.LOAD: _load,
    Ops.STORE: lambda _: Version.store,
    Ops.ATOMIC: _atomic,
    Ops.ASSERT: _assert,
    Ops.BROADCAST: lambda node: lambda x: np.full(node.dtype.lanes, x, node.dtype.numpy),
    Ops.VECTOR: lambda node: lambda *lanes: np.array(lanes, node.dtype.numpy),
    Ops.LANE: lambda node: operator.itemgetter(node.arg),
    Ops.SHUFFLE: lambda node: lambda *vectors: np.concatenate(vectors)[list(node.arg)],
    Ops.REDUCE_LANES: lambda node: lambda x: reductions.reduce_lanes(node.arg, node.dtype, x),
    Ops.MMA: _matrix_multiply_add,
}
