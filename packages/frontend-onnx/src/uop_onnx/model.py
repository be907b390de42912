"""A loaded model: checks a call's inputs, and evaluates the graph under `jit`.

A trace has no data, but some graphs take a shape or a branch from theirs. If that data is a few
integers among the inputs, they are pinned: each value of them has its own trace. Otherwise the
model runs without `jit` from then on, and reads what it needs as it goes.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto

import uop
from uop import Tensor
from uop.errors import FileFormatError, ModelError, TraceError
from uop_onnx import files, folding, ports
from uop_onnx.evaluation import Evaluator
from uop_onnx.parsing import Context, Parser, opsets_of
from uop_onnx.ports import Port
from uop_onnx.values import (
    HOST_ELEMENTS,
    DataNeededError,
    Value,
    as_tensor,
    is_narrow,
    placeholders,
    typed,
)
from uop_tensor.tensor import device_named
from uop_tensor.tracing.trace import ACTIVE

MAX_PINNED_TRACES = 32


class _Pinned(NamedTuple):
    position: int
    dtype: str
    shape: tuple[int, ...]
    data: bytes


class Model:
    """What `load` returns. Call it with its inputs by name, to get a dict of its outputs."""

    inputs: dict[str, Port]
    """What a call takes, in the graph's order."""
    outputs: dict[str, Port]
    """What a call returns, in the graph's order."""
    weights: dict[str, Tensor]
    """If the model is `trainable`, its float initializers. Each requires a gradient."""
    device: str
    """Where the model runs."""

    def __init__(self, proto: ModelProto, path: Path | None, device: str, trainable: bool) -> None:
        parser = Parser(proto.functions, path)
        graph = self._graph = parser.graph(proto.graph, Context(opsets_of(proto.opset_import)))
        parser.require_support()
        if not graph.outputs:
            raise FileFormatError("this model has no outputs")
        self.device = device
        self.inputs = graph.input_ports
        self._output_names = [output.name for output in proto.graph.output]
        self.outputs = dict(zip(self._output_names, graph.output_ports, strict=True))
        constants = parser.constants(device)
        self.weights = {}
        leaves: dict[int, Value] = {}
        for name, slot in parser.initializers.items() if trainable else ():
            value = constants[slot]
            is_array = isinstance(value, Tensor | np.ndarray) and value.ndim > 0
            if is_array and as_tensor(value, device).dtype.is_float:
                weight = uop.asarray(constants.pop(slot), device=device, requires_grad=True)
                self.weights[name] = leaves[slot] = weight
        self._constants = folding.fold_constants(graph, constants, device) | leaves
        self._pinned: frozenset[int] = frozenset()
        self._traces: dict[tuple[_Pinned, ...], Callable[..., list[Any]]] = {}
        self._can_trace = True

    def __call__(
        self, inputs: Mapping[str, Any] | None = None, /, **named: Any
    ) -> dict[str, Tensor]:
        """Run the model. A name that is no Python identifier goes in the dict `inputs`."""
        if inputs is not None and not isinstance(inputs, Mapping):
            raise ModelError(f"a model takes its inputs by name: {self._listed()}")
        given = {**inputs, **named} if inputs else named
        if given.keys() != self.inputs.keys():
            self._check_names(given)
        values = [
            ports.accept(name, port, given.get(name), self.device)
            for name, port in self.inputs.items()
        ]
        return dict(zip(self._output_names, self._run(values), strict=True))

    def __repr__(self) -> str:
        return f"<ONNX model from {list(self.inputs)} to {list(self.outputs)} on {self.device}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy traces for itself, since a trace reads the weights of the model that made it."""
        return vars(self) | {"_traces": {}}

    def _listed(self) -> str:
        return ", ".join(map(repr, self.inputs)) or "none"

    def _check_names(self, given: Mapping[str, Any]) -> None:
        required = (name for name, port in self.inputs.items() if not port.is_optional)
        faults = [f"the input {name!r} is missing" for name in required if name not in given]
        faults += [f"there is no input {name!r}" for name in given if name not in self.inputs]
        if faults:
            raise ModelError(f"{', and '.join(faults)}. The model's inputs are {self._listed()}.")

    def _run(self, values: list[Value]) -> list[Any]:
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
        arrays = {n: as_tensor(values[n], self.device).numpy() for n in sorted(positions)}
        key = tuple(_Pinned(n, x.dtype.name, x.shape, x.tobytes()) for n, x in arrays.items())
        if (trace := self._traces.get(key)) is None:
            if len(self._traces) >= MAX_PINNED_TRACES:
                self._traces = {}
            # Not a bound method: the cycle would keep the weights until a collection.
            model = weakref.proxy(self)
            trace = self._traces[key] = uop.jit(lambda *given: model._evaluate(key, *given))
        return trace

    def _evaluate(self, pinned: tuple[_Pinned, ...], *given: Value) -> list[Any]:
        values = [
            typed(x, port.element_type)
            if isinstance(x, Tensor) and is_narrow(port.element_type)
            else x
            for x, port in zip(given, self.inputs.values(), strict=True)
        ]
        for position, dtype, shape, data in pinned:
            values[position] = np.frombuffer(data, dtype).reshape(shape)
        try:
            outputs = Evaluator(self._constants, self.device).run(self._graph, values)
        except DataNeededError as error:
            error.inputs = {
                position
                for position, x in enumerate(given)
                if isinstance(x, Tensor) and placeholders(x) & error.placeholders
            }
            raise
        return [self._result(output) for output in outputs]

    def _result(self, value: Value) -> Any:
        """A copy, so that a write to a result changes no weight and no input."""
        if isinstance(value, list):
            return [self._result(item) for item in value]
        return None if value is None else as_tensor(value, self.device).copy()


def _can_pin(value: Value) -> bool:
    return (
        isinstance(value, Tensor)
        and not value.dtype.is_float
        and value.ndim <= 1
        and value.size <= HOST_ELEMENTS
    )


def load(
    path: str | os.PathLike[str] | ModelProto,
    /,
    *,
    device: str | None = None,
    trainable: bool = False,
) -> Model:
    """Read a model from its file, or take a `ModelProto`.

    With `trainable`, its float initializers are left unfolded, as `model.weights`.
    """
    if isinstance(path, ModelProto):
        return Model(path, None, device_named(device), trainable)
    file = Path(path)
    return Model(files.read_model(file), file, device_named(device), trainable)
