"""Branches and loops. They run in Python: a trace holds the branch taken, and every trip."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

import uop
from uop import Tensor
from uop.errors import ModelError, ShapeError
from uop_onnx.ports import Port
from uop_onnx.registry import Call, operator
from uop_onnx.values import Value, as_tensor, read, type_of, typed
from uop_tensor.tracing.trace import ACTIVE

if TYPE_CHECKING:
    from uop_onnx.evaluation import Body

MAX_TRIPS = 50_000


def _require_few_trips(trips: int) -> None:
    if trips > MAX_TRIPS:
        raise ModelError(f"it makes over {MAX_TRIPS:,} trips, and a trace holds them all")


@operator("If", raw=True)
def branch(condition: Value, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple(then_branch() if read(condition).item() else else_branch())


@operator("Loop", raw=True)
def loop(
    count: Value = None, condition: Value = None, *state: Value, body: Body, call: Call
) -> tuple[Value, ...]:
    trips = itertools.count() if count is None else range(read(count).item())
    running: Value = np.array(True) if condition is None else condition
    rows: list[list[Value]] = []
    for trip in trips:
        # Also with no first condition: that is how exporters write `break`, and ONNX Runtime stops.
        if not read(running).item():
            break
        _require_few_trips(trip + 1)
        running, *results = body(np.array(trip, np.int64), running, *state)
        if isinstance(running, Tensor) and ACTIVE.get() is None:
            # Together, or what the condition shares with the state is computed twice.
            uop.realize(running, *(x for x in results if isinstance(x, Tensor)))
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    ports = body.graph.output_ports[1 + len(state) :]
    stacks = (_stacked([row[n] for row in rows], port, 0, call) for n, port in enumerate(ports))
    return (*state, *stacks)


@operator("Scan", since=9, raw=True)
def scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
    call: Call,
) -> tuple[Value, ...]:
    carried = len(inputs) - num_scan_inputs
    state, lines = inputs[:carried], []
    for n, value in enumerate(inputs[carried:]):
        whole = uop.moveaxis(as_tensor(value, call.device), _entry(scan_input_axes, n), 0)
        _require_few_trips(whole.shape[0])
        line = [typed(x, type_of(value)) for x in uop.unstack(whole)]
        lines.append(line[::-1] if _entry(scan_input_directions, n) else line)
    if len(lengths := {len(line) for line in lines}) != 1:
        raise ShapeError(f"the scanned inputs need one length, not {sorted(lengths)}")
    rows = []
    for items in zip(*lines, strict=True):
        results = body(*state, *items)
        state = tuple(results[:carried])
        rows.append(results[carried:])
    stacks = []
    for n, port in enumerate(body.graph.output_ports[carried:]):
        column = [row[n] for row in (rows[::-1] if _entry(scan_output_directions, n) else rows)]
        stacks.append(_stacked(column, port, _entry(scan_output_axes, n), call))
    return (*state, *stacks)


def _entry(numbers: Sequence[int] | None, position: int) -> int:
    return numbers[position] if numbers else 0


def _stacked(items: list[Value], port: Port, axis: int, call: Call) -> Value:
    if items:
        stack = uop.stack([as_tensor(item, call.device) for item in items], axis=axis)
        return typed(stack, type_of(items[0]))
    sizes = (size if isinstance(size, int) else 0 for size in port.shape or ())
    return uop.moveaxis(uop.zeros((0, *sizes), port.dtype, device=call.device), 0, axis)
