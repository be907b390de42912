"""Nodes that touch memory: loads, stores, atomics, assertions and custom code.

Outside a `THREAD` loop every thread runs a node alike, so only the first one writes. A group that
is no longer `alive` touches nothing.
"""

from __future__ import annotations

import re
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from uop import dtypes
from uop.ir import Ops, UOp
from uop.ir.args import Space
from uop_codegen.cstyle import access, atomics
from uop_codegen.cstyle.exchange import THREAD
from uop_codegen.cstyle.expressions import Expr, Value, both, in_c, prefix

if TYPE_CHECKING:
    from uop_codegen.cstyle.kernel import KernelWriter

ALIVE = Expr("alive", dtypes.bool_)


def load(writer: KernelWriter, node: UOp) -> Value:
    return access.load(writer.code, _access(writer, node, node.dtype.lanes))


def _access(writer: KernelWriter, node: UOp, count: int) -> access.Access:
    version, position, gate = node.src[0], node.src[1], node.src[-1]
    gates = writer.values[gate]
    for alive in writer.conditions(node) if node.op is Ops.LOAD else ():
        gates = tuple(both(writer.code.splat(alive, x.dtype.lanes), x) for x in gates)
    starts = writer.values[position]
    if position.dtype.lanes == 1 and position.bounds.high + count - 1 > dtypes.int32.max:
        starts = (writer.code.cast(starts[0], dtypes.int64),)  # Its lanes are added to it.
    values = starts, gates
    return access.Access(writer.arrays[version], *values, count, writer.multiples.get(position, 1))


def custom_value(writer: KernelWriter, node: UOp) -> Expr:
    code, value = writer.code, Expr(_custom(writer, node), in_c(node.dtype))
    if not (conditions := writer.conditions(node)):
        return code.declare(value, "custom")
    name = code.name("custom")
    code.line(f"{code.type(value.dtype)} {name};")
    with code.when(conditions):
        code.line(f"{name} = {value.text};")
    return value._replace(text=name)


def _custom(writer: KernelWriter, node: UOp) -> str:
    """Its text. A version is its array, and a vector is one of the dialect's own."""
    code, operands = writer.code, []
    for source in node.src:
        if source.dtype.is_memory:
            operands.append(writer.arrays[source].name)
        else:
            value = [code.cast(x, in_c(source.dtype.scalar)) for x in writer.values[source]]
            (whole,) = code.pieces(value, source.dtype.lanes)
            operands.append(code.share(whole).text)
    return re.sub(r"\{(\d+)\}", lambda match: operands[int(match[1])], node.arg)


def write(writer: KernelWriter, node: UOp) -> None:
    code, array = writer.code, writer.arrays[node.src[0]]
    if node.op is Ops.ASSERT:
        fails, leave = prefix("!", writer.scalar(node.src[1])), writer.leave
        if writer.conditions(node):
            fails, leave = both(ALIVE, fails), "alive = false;"
        code.line(f"if ({fails.text}) {{ {array.name}[0] = {node.arg}; {leave} }}")
    elif node.op is Ops.ATOMIC:
        _atomic(writer, node, array)
    elif node.op is Ops.STORE:
        with _by_one_thread(writer, node):
            value = node.src[2]
            stored = tuple(code.cast(x, in_c(value.dtype.scalar)) for x in writer.values[value])
            access.store(code, _access(writer, node, value.dtype.lanes), stored)
    else:
        with _by_one_thread(writer, node):
            code.line(_custom(writer, node) + ";")


def _atomic(writer: KernelWriter, node: UOp, array: access.Array) -> None:
    code, position, x = writer.code, writer.scalar(node.src[1]), writer.scalar(node.src[2])
    if array.space is Space.REGISTER or (array.space is Space.LOCAL and writer.threads == 1):
        old = atomics.uncontended(code, node.arg, array, position, x)
    else:
        old = atomics.atomic(code, writer.grid, node.arg, array, position, x)
        if (node, 1) not in writer.used:
            with _by_one_thread(writer, node):
                code.line(f"{old.text};")
        elif not writer.is_uniform(node):
            old = code.declare(old, "old")
        else:
            call, old = old, code.declare(code.literal(0, old.dtype), "old")
            with _by_one_thread(writer, node):
                code.line(f"{old.text} = {call.text};")
            writer.exchange.from_first_thread(old)
    writer.results[node] = ((), (old,))


def _by_one_thread(writer: KernelWriter, node: UOp) -> AbstractContextManager[None]:
    first = writer.code.compare(THREAD, "==", writer.code.literal(0, dtypes.int32))
    return writer.code.when([first, *writer.conditions(node)] if writer.is_uniform(node) else [])
