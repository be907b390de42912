"""Evaluates a tensor-level graph, one NumPy array for each node. No input is ever written."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop.dtypes import Scalar
from uop.errors import CompileError, DTypeError, ShapeError
from uop.ir import Group, Ops, UOp
from uop.ir.tensors import fault_of
from uop_interp import reductions
from uop_interp.elementwise import constant, function_for, function_of
from uop_interp.memory import UndefinedBehaviorError, check_positions, variable_value
from uop_interp.program import run_kernel
from uop_interp.rounding import Value

_NOTHING: Mapping[Any, Any] = MappingProxyType({})


def evaluate(
    graph: UOp,
    buffers: Mapping[int, NDArray[Any]] = _NOTHING,
    variables: Mapping[str, Scalar] = _NOTHING,
) -> list[NDArray[Any]]:
    """A new array for each tensor of a `SINK`, given each `BUFFER`'s data by its number."""
    nodes = graph.toposort()
    bound = {n.src[0].arg.name: n.src[1].arg for n in nodes if n.op is Ops.BIND}
    scalars = {**bound, **variables}
    # Flags go first, since what a failed check guards may have no meaning.
    faults = {n.src[1]: n.arg for n in reversed(nodes) if n.op is Ops.CHECK}
    outputs = graph.src if graph.op is Ops.SINK else (graph,)
    root = UOp.sink(*reversed(faults), *outputs)
    nodes = root.toposort()
    last_user = {source: node for node in nodes for source in node.src}

    values: dict[UOp, Value] = {}
    with np.errstate(all="ignore"):
        for node in nodes[:-1]:
            operands = [values[source] for source in node.src]
            if node.op is Ops.VARIABLE:
                values[node] = variable_value(node, scalars)
            elif node.op is Ops.BUFFER:
                values[node] = _buffer(node, buffers, operands[0])
            elif node.op in Group.ELEMENTWISE:
                values[node] = function_of(node)(*operands)
            elif node.op in _RULES:
                values[node] = _RULES[node.op](node, *operands)
            else:
                raise CompileError(f"{node.op.name} is not a tensor-level op: use run_kernel")
            if node in faults and (fault := fault_of(faults[node], values[node].item())):
                raise getattr(builtins, fault.error)(fault.message)
            for source in node.src:
                if last_user[source] is node:
                    values.pop(source, None)
    return [np.array(values[output], order="C") for output in outputs]


def _buffer(node: UOp, buffers: Mapping[int, NDArray[Any]], size: int) -> Value:
    number = node.arg.number
    if number not in buffers:
        raise ValueError(f"BUFFER {number} has no data. Those given are {sorted(buffers)}.")
    data = np.ravel(buffers[number])
    if data.dtype != node.dtype.numpy:
        raise DTypeError(f"BUFFER {number} holds {node.dtype}, but its data is {data.dtype}")
    if data.size < size:
        raise ShapeError(f"BUFFER {number} has {size} elements, but its data has {data.size}")
    return data[:size]


def _reshape(_: UOp, x: Value, *shape: int) -> Value:
    if min(shape, default=0) < 0 or np.prod(shape, dtype=np.int64) != x.size:
        raise UndefinedBehaviorError(f"RESHAPE of {x.shape} to {tuple(map(int, shape))}")
    return np.reshape(x, shape)


def _window(
    node: UOp,
    outer: Sequence[int],
    offsets: Sequence[int],
    inner: Sequence[int],
    steps: Sequence[int],
) -> tuple[slice, ...]:
    """Where a smaller tensor lies within a larger one."""
    window = []
    for limit, offset, size, step in zip(outer, offsets, inner, steps, strict=True):
        if size < 0 or (size > 0 and not 0 <= offset < limit - step * (size - 1)):
            raise UndefinedBehaviorError(
                f"{node.op.name}: {size} elements from {offset}, in steps of {step}, "
                f"do not fit an axis of {limit}"
            )
        window.append(slice(offset, offset + step * size, step))
    return tuple(window)


def _pad(node: UOp, x: Value, *dims: int) -> Value:
    padded = np.zeros(dims[x.ndim :], x.dtype)
    padded[_window(node, padded.shape, dims[: x.ndim], x.shape, (1,) * x.ndim)] = x
    return padded


def _shrink(node: UOp, x: Value, *dims: int) -> Value:
    return x[_window(node, x.shape, dims[: x.ndim], dims[x.ndim :], node.arg)]


def _slide(node: UOp, x: Value, *shape: int) -> Value:
    axis, stride, dilation = node.arg
    positions = np.arange(shape[axis])[:, None] * stride + np.arange(shape[axis + 1]) * dilation
    check_positions(node, positions, x.shape[axis])
    return np.take(x, positions, axis)


def _gather(node: UOp, x: Value, positions: Value) -> Value:
    check_positions(node, positions, x.size)
    return x[positions]


def _update(node: UOp, x: Value, positions: Value, value: Value) -> Value:
    check_positions(node, positions, x.size)
    if node.op is Ops.ASSIGN and (distinct := np.unique(positions).size) < positions.size:
        raise UndefinedBehaviorError(
            f"ASSIGN has {positions.size} positions, of which only {distinct} are distinct"
        )
    updated = x.copy()
    reductions.scatter(node.arg, updated, positions, value)
    return updated


def _call(node: UOp, *operands: Value) -> list[Value]:
    count = node.arg.kernel.arg.buffers
    buffers = [
        x.copy() if slot in node.arg.writes else x for slot, x in enumerate(operands[:count])
    ]
    run_kernel(node.arg.kernel, buffers, [scalar.item() for scalar in operands[count:]])
    return buffers


def _all_reduce(node: UOp, *parts: Value) -> Value:
    return functools.reduce(function_for(node.arg, node.dtype, node.dtype), parts)


def _all_gather(node: UOp, *parts: Value) -> Value:
    return np.stack([np.pad(part, (0, node.arg - len(part))) for part in parts])


def _reduce_scatter(node: UOp, *parts: Value) -> Value:
    op, counts, member = node.arg
    total = functools.reduce(function_for(op, node.dtype, node.dtype), parts)
    return total[sum(counts[:member]) : sum(counts[: member + 1])]


_RULES: dict[Ops, Callable[..., Value]] = {
    **dict.fromkeys(Group.HINT | {Ops.COPY, Ops.SHARD, Ops.CHECK}, lambda _, x, *rest: x),
    Ops.CONST: lambda node: constant(node.arg, node.dtype),
    Ops.BIND: lambda _, variable, value: value,
    Ops.RESULT: lambda node, results: results[node.arg],
    Ops.IOTA: lambda _, size: np.arange(size, dtype=np.int64),
    Ops.RESHAPE: _reshape,
    Ops.PERMUTE: lambda node, x: np.transpose(x, node.arg),
    Ops.FLIP: lambda node, x: np.flip(x, node.arg),
    Ops.EXPAND: lambda _, x, *shape: np.broadcast_to(x, shape),
    Ops.PAD: _pad,
    Ops.SHRINK: _shrink,
    Ops.WINDOW: _slide,
    Ops.REDUCE: lambda node, x: reductions.reduce(node.arg.op, node.dtype, x, node.arg.axes),
    Ops.SCAN: lambda node, x: reductions.scan(node.arg.op, x, node.arg.axes[0]),
    Ops.GATHER: _gather,
    Ops.ASSIGN: _update,
    Ops.SCATTER: _update,
    Ops.CALL: _call,
    Ops.ALL_REDUCE: _all_reduce,
    Ops.ALL_GATHER: _all_gather,
    Ops.REDUCE_SCATTER: _reduce_scatter,
}
