"""A model, checked and ready to evaluate.

Each value has a slot, a number that is unique in the whole model. So a subgraph reads outer values
as it does its own, and no name from the file goes any further than an error's message.
"""

from __future__ import annotations

from dataclasses import dataclass, field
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
    output_ports: list[Port] = field(default_factory=list)

    def uses(self) -> list[int]:
        """The slot of each read, in this graph and in those inside it."""
        slots, pending = [], [self]
        while pending:
            graph = pending.pop()
            slots += graph.outputs
            for node in graph.nodes:
                slots += node.inputs
                pending += node.subgraphs
        return slots
