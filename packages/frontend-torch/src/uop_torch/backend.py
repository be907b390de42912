"""What TorchDynamo calls with each graph that it captures.

AOTAutograd turns the graph into functional ATen ops, and derives the backward graph from it. Each
of those graphs then becomes a `CompiledGraph`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.utils import flatten_graph_inputs
from torch._functorch.aot_autograd import aot_module_simplified
from torch.fx import GraphModule

from uop.errors import OptionError
from uop.plugins.registry import get_device
from uop.runtime.planning.collector import collector_paused
from uop_torch.decompositions import decompositions
from uop_torch.graphs import CompiledGraph, Settings
from uop_torch.partition import partition


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one graph. `mode` names a set of Inductor's settings, and changes nothing here."""
    settings = _parse(options or {})

    def compile_aten(gm: GraphModule, example_inputs: Sequence[Any]) -> Any:
        return CompiledGraph(gm, settings).boxed()

    def compile_backward(gm: GraphModule, example_inputs: Sequence[Any]) -> Any:
        # It may run inside a compiled function, where Dynamo would trace uop itself.
        return _untraced(_untraced(compile_aten)(gm, example_inputs))

    @collector_paused
    def compile_flat(graph: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        # Dynamo's own wrapper of this function imports most of Inductor, to set up its logging.
        compiled = aot_module_simplified(
            graph,
            inputs,
            fw_compiler=compile_aten,
            bw_compiler=compile_backward,
            partition_fn=partition,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
        return _untraced(compiled)

    if any(isinstance(x, list | tuple | dict) for x in example_inputs):
        return flatten_graph_inputs(module, example_inputs, compile_flat)
    return compile_flat(module, example_inputs)


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    disable: Callable[..., Callable[..., Any]] = torch.compiler.disable
    return disable(function)


def _parse(options: Mapping[str, Any]) -> Settings:
    if unknown := sorted(set(options) - set(Settings._fields)):
        raise OptionError(
            f"the uop backend has no option {', '.join(map(repr, unknown))}. "
            f"Its options are {', '.join(map(repr, Settings._fields))}."
        )
    settings = Settings(**options)
    if not isinstance(settings.strict, bool):
        raise OptionError(f"the option 'strict' is True or False, not {settings.strict!r}")
    return settings._replace(device=get_device(settings.device).name)
