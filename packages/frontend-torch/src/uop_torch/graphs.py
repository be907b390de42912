"""An ATen graph as a function: uop's segments, with any op that uop lacks run between them."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node, map_arg

from uop.errors import UnsupportedError
from uop_tensor import creation, manipulation, searching
from uop_torch.segments import Segment
from uop_torch.stages import stages_of
from uop_torch.support import what_is_missing

_reported: set[str] = set()


class Settings(NamedTuple):
    strict: bool = False
    device: str = "cpu"


class _Step(NamedTuple):
    run: Callable[[list[Any]], Sequence[Any]]
    inputs: list[int]
    outputs: list[int]
    spent: list[int]
    """The values that no later step needs."""


class CompiledGraph:
    """Values are numbered: the arguments, then the graph's constants, then what steps give."""

    def __init__(self, module: GraphModule, settings: Settings) -> None:
        graph = module.graph
        stages = stages_of(graph)
        others = [node for stage in stages if not stage.is_lowered for node in stage.nodes]
        _report([name for node in others if (name := what_is_missing(node))], settings)
        constants = graph.find_nodes(op="get_attr")
        self._constants = [operator.attrgetter(str(node.target))(module) for node in constants]
        places = {x: n for n, x in enumerate([*graph.find_nodes(op="placeholder"), *constants])}
        given = len(places)
        parts: list[tuple[Callable[[list[Any]], Sequence[Any]], list[Node], list[Node]]] = []
        for stage in stages:
            if stage.is_lowered:
                segment = Segment(stage.nodes, settings.device)
                parts.append((segment.run, segment.inputs, segment.outputs))
            else:
                parts += [(_alone(x, settings), x.all_input_nodes, [x]) for x in stage.nodes]
        self._steps = [
            _Step(
                run,
                [places[node] for node in inputs],
                [places.setdefault(node, len(places)) for node in outputs],
                [],
            )
            for run, inputs, outputs in parts
        ]
        self._rest: list[Any] = [None] * (len(places) - given)
        self._results = []
        returned: Any = graph.output_node().args[0]
        for result in returned:
            if isinstance(result, Node):
                self._results.append(places[result])
            else:
                self._results.append(given + len(self._rest))
                self._rest.append(result)
        last_reads = {place: step for step in self._steps for place in step.inputs}
        for place in last_reads.keys() - set(self._results):
            if last_reads[place] is not self._steps[-1]:
                last_reads[place].spent.append(place)

    def boxed(self) -> Callable[[list[Any]], list[Any]]:
        """The function, which takes its arguments out of a list, so that it can release them."""

        def run(arguments: list[Any]) -> list[Any]:
            values = [*arguments, *self._constants, *self._rest]
            arguments.clear()
            read = values.__getitem__
            for step, inputs, outputs, spent in self._steps:
                for place, value in zip(outputs, step(list(map(read, inputs))), strict=True):
                    values[place] = value
                for place in spent:
                    values[place] = None
            return list(map(read, self._results))

        run._boxed_call = True  # type: ignore[attr-defined]
        return run


def _alone(node: Node, settings: Settings) -> Callable[[list[Any]], Sequence[Any]]:
    if node.target is torch.ops.aten.nonzero.default and what_is_missing(node) is None:
        return lambda values: [_nonzero(values[0], settings.device)]
    function: Any = node.target
    sources = node.all_input_nodes

    def run(values: list[Any]) -> list[Any]:
        read = dict(zip(sources, values, strict=True)).__getitem__
        return [function(*map_arg(node.args, read), **map_arg(node.kwargs, read))]

    return run


def _nonzero(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """Its size depends on data, so it is part of no plan. PyTorch lays it out by columns."""
    x = creation.from_dlpack(tensor.detach(), device=device)
    columns = manipulation.stack(searching.nonzero(x if x.ndim else x[None]))
    return torch.from_numpy(columns.numpy()[: x.ndim]).t()


def _report(missing: list[str], settings: Settings) -> None:
    names = list(dict.fromkeys(missing))
    if names and settings.strict:
        raise UnsupportedError(
            f"uop cannot compile {', '.join(names)}. "
            "Without the option 'strict', PyTorch runs what uop lacks."
        )
    for name in names:
        if name not in _reported:
            _reported.add(name)
            warnings.warn(f"uop cannot compile {name}, so PyTorch runs it", stacklevel=1)
