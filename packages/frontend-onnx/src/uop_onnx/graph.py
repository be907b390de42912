"""A model, checked and ready to evaluate.

Each value has a slot, a number that is unique in the whole model. So a subgraph reads outer values
as it does its own, and no name from the file goes any further than an error's message.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from onnx import NodeProto

from uop_onnx.ports import Port
from uop_onnx.registry import Rule

ABSENT = 0
"""The slot of an input that is left out. It holds `None`."""


@dataclass
class Node:
    op: str
    name: str
    inputs: list[int]
    outputs: list[int]
    attributes: dict[str, Any]
    version: int
    rule: Rule | NodeProto
    """An operator with no rule keeps its node, from which its definition is expanded."""

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]


@dataclass
class Graph:
    """Its nodes are in an order in which they can run."""

    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    input_ports: dict[str, Port] = field(default_factory=dict)
    overridable: dict[str, Port] = field(default_factory=dict)
    """The inputs that are also initializers. They are not among `inputs`."""
    output_ports: list[Port] = field(default_factory=list)

    def all_nodes(self) -> list[Node]:
        """Those of this graph, and of the graphs inside it."""
        nodes = list(self.nodes)
        for node in nodes:
            nodes += (inner for graph in node.subgraphs for inner in graph.nodes)
        return nodes

    def uses(self) -> list[int]:
        """The slot of each read, in this graph and in those inside it."""
        slots = list(self.outputs)
        for node in self.all_nodes():
            slots += node.inputs
            slots += (slot for graph in node.subgraphs for slot in graph.outputs)
        return slots

    def copy(self) -> Graph:
        """One whose nodes, at any depth, can be replaced or changed without changing this one's."""
        graphs = [replace(self)]
        for graph in graphs:
            graph.nodes = [replace(node, attributes=dict(node.attributes)) for node in graph.nodes]
            for node in graph.nodes:
                inner = {k: replace(x) for k, x in node.attributes.items() if isinstance(x, Graph)}
                node.attributes |= inner
                graphs += inner.values()
        return graphs[0]
