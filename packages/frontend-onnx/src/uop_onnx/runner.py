"""Evaluates a graph under `jit`, once its constants are folded.

A trace has no data, but some graphs take a shape or a branch from theirs. If that data is a few
integers among the inputs, they are pinned: each value of them has its own trace. Otherwise the
graph runs without `jit` from then on, and reads what it needs as it goes.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import uop
from uop import Tensor
from uop.errors import TraceError
from uop_onnx.evaluation import Evaluator
from uop_onnx.fixed import DataNeededError, placeholders
from uop_onnx.folding import fold_constants
from uop_onnx.graph import Graph
from uop_onnx.values import HOST_ELEMENTS, Value, as_tensor, is_narrow, typed
from uop_tensor.tracing.trace import ACTIVE
from uop_tensor.tracing.watching import outside_trace

MAX_PINNED_TRACES = 32


class _Pinned(NamedTuple):
    position: int
    dtype: str
    shape: tuple[int, ...]
    data: bytes


class Runner:
    def __init__(
        self, graph: Graph, constants: dict[int, Value], weights: dict[int, Value], device: str
    ) -> None:
        """It takes over `graph` and `constants`. `weights` may change between runs."""
        self.ports = graph.input_ports
        self._graph, self._device = graph, device
        # The first call that overrides an initializer may come inside the caller's trace.
        with outside_trace():
            self._constants = fold_constants(graph, constants, device) | weights
        self._pinned: frozenset[int] = frozenset()
        self._traces: dict[tuple[_Pinned, ...], Callable[..., list[Any]]] = {}
        self._can_trace = True

    def __getstate__(self) -> dict[str, Any]:
        """A copy traces for itself, since a trace reads the weights of the model that made it."""
        return vars(self) | {"_traces": {}}

    def run(self, values: list[Value]) -> list[Any]:
        while self._can_trace and ACTIVE.get() is None:
            pinned = self._pinned
            try:
                return self._trace_for(values, pinned)(*values)
            except TraceError as error:
                more = error.inputs - pinned if isinstance(error, DataNeededError) else set()
                if more and all(_can_pin(values[position]) for position in more):
                    self._pinned = pinned | more
                else:
                    self._can_trace = False
        return self._evaluate((), *values)

    def _trace_for(
        self, values: list[Value], positions: frozenset[int]
    ) -> Callable[..., list[Any]]:
        # An optional input that was pinned may now be empty.
        arrays = {n: x.numpy() for n in sorted(positions) if isinstance(x := values[n], Tensor)}
        key = tuple(_Pinned(n, x.dtype.name, x.shape, x.tobytes()) for n, x in arrays.items())
        if (trace := self._traces.get(key)) is None:
            if len(self._traces) >= MAX_PINNED_TRACES:
                self._traces = {}
            # Not a bound method: the cycle would keep the weights until a collection.
            runner = weakref.proxy(self)
            trace = self._traces[key] = uop.jit(lambda *given: runner._evaluate(key, *given))
        return trace

    def _evaluate(self, pinned: tuple[_Pinned, ...], *given: Value) -> list[Any]:
        values = [
            typed(x, port.element_type)
            if isinstance(x, Tensor) and is_narrow(port.element_type)
            else x
            for x, port in zip(given, self.ports.values(), strict=True)
        ]
        for position, dtype, shape, data in pinned:
            values[position] = np.frombuffer(data, dtype).reshape(shape)
        try:
            outputs = Evaluator(self._constants, self._device).run(self._graph, values)
        except DataNeededError as error:
            error.inputs = {
                position
                for position, x in enumerate(given)
                if isinstance(x, Tensor) and placeholders(x.uop) & error.placeholders
            }
            raise
        return [self._result(output) for output in outputs]

    def _result(self, value: Value) -> Any:
        """A copy, so that a write to a result changes no weight and no input."""
        if isinstance(value, list):
            return [self._result(item) for item in value]
        return None if value is None else as_tensor(value, self._device).copy()


def _can_pin(value: Value) -> bool:
    return (
        isinstance(value, Tensor)
        and not value.dtype.is_float
        and value.ndim <= 1
        and value.size <= HOST_ELEMENTS
    )
