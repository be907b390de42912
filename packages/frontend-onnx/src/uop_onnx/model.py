"""A loaded model: what it takes and returns, and the check of a call against that."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import IR_VERSION_2019_1_22, ModelProto

from uop import Tensor
from uop.errors import FileFormatError, ModelError
from uop_onnx import files, ports
from uop_onnx.graph import Graph
from uop_onnx.parsing import Context, Parser, opsets_of
from uop_onnx.ports import Port
from uop_onnx.registry import Rule
from uop_onnx.runner import Runner
from uop_onnx.values import Value, as_tensor
from uop_tensor.operands import device_named


class Model:
    """What `load` returns. Call it with its inputs by name, to get a dict of its outputs."""

    inputs: dict[str, Port]
    """What a call takes, in the graph's order."""
    overridable: dict[str, Port]
    """The inputs that a call may leave out, since the model has an initializer for each."""
    outputs: dict[str, Port]
    """What a call returns, in the graph's order."""
    weights: dict[str, Tensor]
    """If the model is `trainable`, its float initializers. Each requires a gradient."""
    device: str
    """Where the model runs."""

    def __init__(self, proto: ModelProto, path: Path | None, device: str, trainable: bool) -> None:
        parser = Parser(proto.functions, path)
        graph = parser.graph(proto.graph, Context(opsets_of(proto.opset_import)))
        parser.require_support()
        if not graph.outputs:
            raise FileFormatError("this model has no outputs")
        self._output_names = [output.name for output in proto.graph.output]
        for name in (*graph.input_ports, *parser.initializers, *self._output_names):
            if not isinstance(name, str):  # Protobuf gives bytes for what it cannot decode.
                raise FileFormatError(f"the name {name!r} is not UTF-8. The file is damaged.")
        self.device = device
        self.inputs = graph.input_ports
        # Until this version of the format, every initializer had to be listed as an input.
        self.overridable = graph.overridable if proto.ir_version >= IR_VERSION_2019_1_22 else {}
        self.outputs = dict(zip(self._output_names, graph.output_ports, strict=True))
        self._slots = parser.initializers
        constants = parser.constants(device)
        self.weights = _take_weights(graph, self._slots, constants, device) if trainable else {}
        self._leaves: dict[int, Value] = {self._slots[name]: x for name, x in self.weights.items()}
        self._unfolded = (graph.copy(), dict(constants)) if self.overridable else (Graph(), {})
        self._runners: dict[tuple[str, ...], Runner] = {
            (): Runner(graph, constants, self._leaves, device)
        }

    def __call__(
        self, inputs: Mapping[str, Any] | None = None, /, **named: Any
    ) -> dict[str, Tensor]:
        """Run the model. A name that is no Python identifier goes in the dict `inputs`."""
        if inputs is not None and not isinstance(inputs, Mapping):
            raise ModelError(f"a model takes its inputs by name: {self._listed()}")
        given = {**inputs, **named} if inputs else named
        if given.keys() != self.inputs.keys():
            self._check_names(given)
        overridden = tuple(name for name in self.overridable if name in given)
        runner = self._runners.get(overridden) or self._add_runner(overridden)
        values = [
            ports.accept(name, port, given.get(name), self.device)
            for name, port in runner.ports.items()
        ]
        return dict(zip(self._output_names, runner.run(values), strict=True))

    def __repr__(self) -> str:
        return f"<ONNX model from {list(self.inputs)} to {list(self.outputs)} on {self.device}>"

    def _add_runner(self, overridden: tuple[str, ...]) -> Runner:
        """The graph is folded again, with these initializers as inputs."""
        graph, constants = self._unfolded
        slots = [self._slots[name] for name in overridden]
        taken = self.inputs | {name: self.overridable[name] for name in overridden}
        graph = replace(graph.copy(), inputs=[*graph.inputs, *slots], input_ports=taken)
        kept = {slot: x for slot, x in constants.items() if slot not in slots}
        runner = self._runners[overridden] = Runner(graph, kept, self._leaves, self.device)
        return runner

    def _listed(self) -> str:
        return ", ".join(map(repr, self.inputs)) or "none"

    def _check_names(self, given: Mapping[str, Any]) -> None:
        known = self.inputs | self.overridable
        required = (name for name, port in self.inputs.items() if not port.is_optional)
        faults = [f"the input {name!r} is missing" for name in required if name not in given]
        faults += [f"there is no input {name!r}" for name in given if name not in known]
        if faults:
            raise ModelError(f"{', and '.join(faults)}. The model's inputs are {self._listed()}.")


def _take_weights(
    graph: Graph, slots: Mapping[str, int], constants: dict[int, Value], device: str
) -> dict[str, Tensor]:
    """Remove from `constants` the initializers that training should change."""
    untrained = {
        slot
        for node in graph.all_nodes()
        for position, slot in enumerate(node.inputs)
        if isinstance(node.rule, Rule) and position in node.rule.known | node.rule.untrained
    }
    weights = {}
    for name, slot in slots.items():
        value = constants[slot]
        is_array = isinstance(value, Tensor | np.ndarray) and value.ndim > 0
        if is_array and slot not in untrained and (x := as_tensor(value, device)).dtype.is_float:
            del constants[slot]
            # A copy, since the memory of a constant is declared fixed.
            weights[name] = x.copy().realize().requires_grad_()
    return weights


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
