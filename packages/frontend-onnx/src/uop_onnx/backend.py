"""The interface of `onnx.backend`. This module may be passed wherever a backend is expected."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend import base

import uop
from uop.errors import ModelError, UnsupportedError
from uop_onnx.model import Model, load
from uop_onnx.parsing import Context, Parser, opsets_of
from uop_onnx.ports import Port
from uop_onnx.values import is_narrow

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class Prepared(base.BackendRep):
    """A loaded model, which takes and returns NumPy arrays."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the graph's order, or the one array."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) > len(self.model.inputs):
                raise ModelError(f"the model has {len(self.model.inputs)} inputs, not {len(given)}")
            inputs = dict(zip(self.model.inputs, given, strict=False))
        outputs = self.model(inputs)
        arrays = (_on_host(outputs[name], port) for name, port in self.model.outputs.items())
        return base.namedtupledict("Outputs", list(outputs))(*arrays)


def _on_host(value: Any, port: Port) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return [_on_host(item, port) for item in value]
    if is_narrow(port.element_type):
        return value.numpy().astype(helper.tensor_dtype_to_np_dtype(port.element_type))
    return value.numpy()


class Backend(base.Backend):
    """uop as a backend of ONNX. A device is `"CPU"`, `"CUDA:1"`, or any other name of uop's."""

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether all of the model's operators and types are supported."""
        parser = Parser(model.functions)
        parser.graph(model.graph, Context(opsets_of(model.opset_import)))
        try:
            parser.require_support()
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Load a model, to `run` it many times."""
        return Prepared(load(model, device=device.lower()))

    @classmethod
    def run_model(
        cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Load a model, and run it once."""
        return cls.prepare(model, device).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the operator set `opset_version` or else the newest."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(array) for name, array in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [ValueInfoProto(name=name) for name in node.output if name]
        version = kwargs.get("opset_version", defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.prepare(model, device).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether the device is usable on this machine."""
        return device.lower().removesuffix(":0") in uop.devices()


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
