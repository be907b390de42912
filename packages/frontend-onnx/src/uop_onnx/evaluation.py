"""Walks a graph, and applies each node's rule to lazy tensors. Nothing here computes on data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from uop import Tensor
from uop.errors import ModelError, TraceError, UopError
from uop_onnx import definitions, shape_arithmetic
from uop_onnx.graph import ABSENT, Graph, Node
from uop_onnx.parsing import Parser
from uop_onnx.registry import Call, Rule
from uop_onnx.values import Narrow, Value, as_tensor, read, type_of

_FAULTS_OF_A_MODEL = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
"""What a rule raises for inputs and attributes that the standard does not allow."""


@dataclass(frozen=True)
class Body:
    """A subgraph, as a rule is given it: a function that sees the values around its node."""

    graph: Graph
    evaluator: Evaluator

    def __call__(self, *inputs: Value) -> list[Value]:
        if len(inputs) != len(self.graph.inputs):
            raise ModelError(f"its graph takes {len(self.graph.inputs)} inputs, not {len(inputs)}")
        return self.evaluator.run(self.graph, inputs)


class Evaluator:
    """The values of one run, by slot."""

    def __init__(self, constants: dict[int, Value], device: str) -> None:
        self.values: dict[int, Value] = constants | {ABSENT: None}
        self.device = device

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        self.values.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self.values.update(zip(node.outputs, self.evaluate(node), strict=False))
        return [self.values[slot] for slot in graph.outputs]

    def evaluate(self, node: Node) -> Sequence[Value]:
        try:
            outputs = self._outputs(node, [self.values[slot] for slot in node.inputs])
            if len(outputs) < len(node.outputs):
                raise ModelError(f"it has {len(outputs)} outputs, not {len(node.outputs)}")
        except TraceError:
            raise
        except (UopError, *_FAULTS_OF_A_MODEL) as error:
            kind = type(error) if isinstance(error, UopError) else ModelError
            named = f" {node.name!r}" if node.name else ""
            raise kind(f"in the {node.op} node{named}: {error}") from error
        return outputs

    def _outputs(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if (folded := shape_arithmetic.fold(node.op, inputs, node.attributes)) is not None:
            return [folded]
        if isinstance(node.rule, Rule):
            return self._apply(node, node.rule, inputs)
        parser = Parser()
        graph = definitions.expand(node.rule, node.version, inputs, parser)
        return Evaluator(parser.constants(self.device), self.device).run(graph, inputs)

    def _apply(self, node: Node, rule: Rule, inputs: list[Value]) -> Sequence[Value]:
        arguments: list[Any] = []
        for position, value in enumerate(inputs):
            if value is not None and position in rule.known:
                arguments.append(read(value).tolist())
            elif value is None or rule.raw:
                arguments.append(value)
            else:
                arguments.append(as_tensor(value, self.device))
        keywords = {name: self._attribute(value) for name, value in node.attributes.items()}
        if "call" in rule.signature.parameters:
            types = tuple(map(type_of, inputs))
            keywords["call"] = Call(node.version, len(node.outputs), types, self.device)
        result = rule.function(*arguments, **keywords)
        outputs = result if isinstance(result, tuple) else (result,)
        if rule.moves and isinstance(first := inputs[0], Narrow):
            return [Narrow(x, first.type) if isinstance(x, Tensor) else x for x in outputs]
        return outputs

    def _attribute(self, value: Any) -> Any:
        return Body(value, self) if isinstance(value, Graph) else value
