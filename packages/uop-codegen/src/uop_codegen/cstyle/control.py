"""Loops and branches. Each is a generator, which yields a block where its code belongs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING

from uop import dtypes
from uop.dtypes import DType
from uop.ir import AxisKind, Ops, UOp
from uop.ir.loops import Branch, Loop
from uop.ir.tensors import neutral_of
from uop_codegen.cstyle.arithmetic import apply
from uop_codegen.cstyle.exchange import THREAD, Partial
from uop_codegen.cstyle.expressions import Expr, Value, both, held, in_c
from uop_codegen.linearize import Block, Statement

if TYPE_CHECKING:
    from uop_codegen.cstyle.kernel import KernelWriter

_SAFE_COUNT = 1 << 30
"""A 32-bit counter below this cannot overflow, even if it steps by a number of groups."""


def branch(writer: KernelWriter, statement: Statement) -> Iterator[Block]:
    code, parts = writer.code, Branch.of(statement.node)
    start = len(code.lines)
    chosen: list[Value] = []
    for side, values in enumerate((parts.yes, parts.no)):
        header = "else" if side else f"if ({writer.scalar(parts.condition).text})"
        with code.block(header):
            opened = len(code.lines)
            yield statement.blocks[side]
            if not side:  # Only now is it known how many pieces each value has.
                chosen = [_variables(writer, statement.node, slot) for slot in range(len(values))]
            _assign(writer, chosen, values)
        if side and len(code.lines) == opened + 1:
            code.lines[-2:] = code.lines[-1:]
    indent = code.lines[-1][:-1]
    declarations = [f"{indent}{code.type(x.dtype)} {x.text};" for value in chosen for x in value]
    code.lines[start:start] = declarations
    writer.results[statement.node] = chosen


def _variables(writer: KernelWriter, node: UOp, slot: int) -> Value:
    yielded = Branch.of(node).yes[slot]
    if yielded.dtype.is_memory:
        return ()
    scalar = in_c(yielded.dtype.scalar)
    return tuple(
        Expr(writer.code.name("chosen"), scalar.vec(piece.dtype.lanes))
        for piece in writer.values[yielded]
    )


def _assign(writer: KernelWriter, variables: Sequence[Value], values: Sequence[UOp]) -> None:
    """As if all at once: a value that reads a variable which is set before it is saved first."""
    code, assignments = writer.code, []
    replaced: set[str] = set()
    for pieces, node in zip(variables, values, strict=True):
        for variable, piece in zip(pieces, writer.values[node] if pieces else (), strict=True):
            value = code.cast(piece, variable.dtype.scalar)
            if value.text != variable.text:
                if not replaced.isdisjoint(re.findall(r"\w+", value.text)):
                    value = code.declare(value, "next")
                assignments.append(f"{variable.text} = {value.text};")
                replaced.add(variable.text)
    for assignment in assignments:
        code.line(assignment)


def _start_carries(writer: KernelWriter, node: UOp, initial: Sequence[Value]) -> list[Value]:
    code, loop, variables = writer.code, Loop.of(node), []
    for carry, value in zip(loop.carries, initial, strict=True):
        is_ordered = node.op is Ops.WHILE or loop.scope.arg.kind is AxisKind.ORDERED
        hint = "running" if carry is loop.running else "state" if is_ordered else "acc"
        writer.values[carry] = tuple(code.declare(code.cast(x, held(carry)), hint) for x in value)
        variables.append(writer.values[carry])
    writer.results[node] = variables
    return variables


def _initial(writer: KernelWriter, carry: UOp) -> Value:
    return () if carry.dtype.is_memory else writer.values[carry.src[1]]


def loop(writer: KernelWriter, statement: Statement, *, over_groups: bool) -> Iterator[Block]:
    """A serial loop, or one whose iterations the work-groups take in turn."""
    code, parts = writer.code, Loop.of(statement.node)
    carried = _start_carries(writer, statement.node, [_initial(writer, x) for x in parts.carries])
    tests = [writer.scalar(parts.running)] if parts.running.op is Ops.CARRY else []
    tests += writer.conditions(statement.node)
    if parts.scope.op is Ops.RANGE:
        size = parts.scope.src[0]
        dtype = dtypes.int32 if size.bounds.high <= _SAFE_COUNT else dtypes.int64
        name = code.name("group" if over_groups else "i")
        counter = Expr(name, dtype)
        writer.values[parts.scope] = (counter,)
        test = code.compare(counter, "<", code.share(writer.scalar(size), "count"))
        test = reduce(both, tests, test)
        first, step = "0", f"{name}++"
        if over_groups:
            first, step = code.dialect.group, f"{name} += {code.dialect.groups}"
        header = f"for ({code.type(dtype)} {name} = {first}; {test.text}; {step})"
    else:
        header = f"while ({reduce(both, tests).text if tests else 'true'})"
    with code.block(header):
        yield statement.blocks[0]
        _assign(writer, carried, parts.updates)


def thread_loop(writer: KernelWriter, statement: Statement) -> Iterator[Block]:
    """Each thread runs one iteration, or none. Reductions start from nothing, and then meet."""
    code, node, parts = writer.code, statement.node, Loop.of(statement.node)
    size = parts.scope.src[0]
    count = code.share(writer.scalar(size), "count")
    thread = THREAD if writer.threads > 1 else code.literal(0, dtypes.int32)
    writer.values[parts.scope] = (thread,)
    ops = [writer.reductions.get(carry) if writer.threads > 1 else None for carry in parts.carries]
    initial = [_initial(writer, carry) for carry in parts.carries]
    starts = [
        value if op is None else code.constant(neutral_of(op, carry.dtype.scalar), carry.dtype)
        for carry, op, value in zip(parts.carries, ops, initial, strict=True)
    ]
    carried = _start_carries(writer, node, starts)

    label = code.name("done") if writer.must_agree_on_failure(statement) else None
    writer.leave = f"failed = 1; goto {label};" if label else writer.leave
    guards = [code.compare(thread, "<", count)] if size.bounds.low < writer.threads else []
    with code.when([*writer.conditions(node), *guards]):
        yield statement.blocks[0]
        _assign(writer, carried, parts.updates)
    writer.leave = "return;"
    if label:
        code.line(f"{label}:")
        writer.exchange.barrier()
        code.line("alive = alive && !failed;")
    if any(carried) and writer.threads > 1:
        writer.results[node] = _totals(writer, parts, ops, carried, initial, count)


def _totals(
    writer: KernelWriter,
    parts: Loop,
    ops: Sequence[Ops | None],
    carried: Sequence[Value],
    initial: Sequence[Value],
    count: Expr,
) -> list[Value]:
    code = writer.code
    partials = [
        [
            Partial(
                x if carry.dtype.lanes == 1 else code.declare(x, "lane"), op, carry.dtype.scalar
            )
            for x in code.scalars(value)
        ]
        if op
        else []
        for carry, op, value in zip(parts.carries, ops, carried, strict=True)
    ]
    if any(partials):
        writer.exchange.reduce([partial for lanes in partials for partial in lanes])
    totals = []
    for carry, update, lanes, first in zip(
        parts.carries, parts.updates, partials, initial, strict=True
    ):
        if lanes:
            total = _onto(writer, lanes, first, held(carry))
        elif update is carry or carry.dtype.is_memory:
            total = first
        else:  # The reduction has been folded to its absorbing element.
            ran = code.compare(code.literal(0, count.dtype), "<", count)
            pairs = zip(writer.values[update], first, strict=True)
            total = tuple(
                code.select(ran, *[code.cast(x, held(carry)) for x in xs]) for xs in pairs
            )
        totals.append(tuple(code.share(x, "total") for x in total))
    return totals


def _onto(writer: KernelWriter, lanes: Sequence[Partial], first: Value, scalar: DType) -> Value:
    code, (_, op, dtype) = writer.code, lanes[0]
    pieces = code.pieces([partial.variable for partial in lanes])
    pairs = zip(first, pieces, strict=True)
    return tuple(apply(code, op, dtype, code.cast(a, scalar), b) for a, b in pairs)
