"""Turns a model's protobuf into a `Graph`, with the model's own functions inlined.

What is not supported is collected, so that one error lists all of it. Tensors are only noted here,
and read once the whole model is known to be usable.
"""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

from uop.errors import FileFormatError, UnsupportedError
from uop_onnx.files import read_tensor
from uop_onnx.graph import ABSENT, Graph, Node
from uop_onnx.ports import Port, read_port
from uop_onnx.registry import find_rule
from uop_onnx.support import domain_named, lacks, printable
from uop_onnx.values import Value, constant, is_supported, type_name

MAX_NODES = 1_000_000
MAX_DEPTH = 64
"""Functions that call each other can make a small file stand for a graph of any size."""

Scope = MutableMapping[str, int]


@dataclass(frozen=True)
class Context:
    """What the nodes of one function's body, or of the model, have in common."""

    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """A domain that is imported twice has the higher version."""
    ascending = sorted(imports, key=lambda entry: entry.version)
    return {domain_named(entry.domain): entry.version for entry in ascending}


class Parser:
    def __init__(self, functions: Iterable[FunctionProto] = (), path: Path | None = None) -> None:
        self.initializers: dict[str, int] = {}
        self._path = path
        self._tensors: dict[int, TensorProto] = {}
        self._functions = {(domain_named(f.domain), f.name, f.overload): f for f in functions}
        self._slots = itertools.count(ABSENT + 1)
        self._visited = 0
        self._unsupported: Counter[str] = Counter()

    def require_support(self) -> None:
        if self._unsupported:
            listed = ", ".join(
                what if count == 1 else f"{what} ({count} times)"
                for what, count in sorted(self._unsupported.items())
            )
            raise UnsupportedError(f"this model needs what uop does not support: {listed}")

    def constants(self, device: str) -> dict[int, Value]:
        """The initializers and the values of the `Constant` nodes, by slot."""
        return {
            slot: constant(read_tensor(tensor, self._path), device)
            for slot, tensor in self._tensors.items()
        }

    def graph(self, proto: GraphProto, context: Context, outer: Scope | None = None) -> Graph:
        own: dict[str, int] = {}
        scope: Scope = own if outer is None else ChainMap(own, outer)
        graph = Graph()
        if proto.sparse_initializer:
            self._unsupported["sparse initializers"] += 1
            own |= {sparse.values.name: ABSENT for sparse in proto.sparse_initializer}
        for tensor in proto.initializer:
            own[tensor.name] = self._constant(tensor)
        initialized = dict(own)
        if outer is None:
            self.initializers = initialized
        for declared in proto.input:
            if declared.name not in own:
                own[declared.name] = next(self._slots)
                graph.inputs.append(own[declared.name])
                graph.input_ports[declared.name] = self._port(declared)
            elif declared.name in initialized:
                graph.overridable[declared.name] = self._port(declared)
        self._add_nodes(graph, proto.node, scope, context)
        graph.outputs = [_find(scope, output.name, "an output") for output in proto.output]
        graph.output_ports = [self._port(output) for output in proto.output]
        return graph

    def function(self, body: FunctionProto, caller: NodeProto, context: Context) -> Graph:
        """A function's body, as a graph with one input for each of the caller's."""
        graph = Graph([next(self._slots) for _ in caller.input])
        graph.outputs = self._inline(graph, body, caller, graph.inputs, context)
        return graph

    def _port(self, declared: ValueInfoProto) -> Port:
        if isinstance(port := read_port(declared.type), Port):
            return port
        self._unsupported[port] += 1
        return Port(None, None)

    def _constant(self, tensor: TensorProto) -> int:
        if not is_supported(tensor.data_type):
            self._unsupported[f"tensors of {type_name(tensor.data_type)}"] += 1
        slot = next(self._slots)
        self._tensors[slot] = tensor
        return slot

    def _add_nodes(
        self, graph: Graph, protos: Sequence[NodeProto], scope: Scope, context: Context
    ) -> None:
        self._visited += len(protos)
        if self._visited > MAX_NODES or context.depth > MAX_DEPTH:
            raise FileFormatError(
                f"this model has more than {MAX_NODES} nodes, or its functions and subgraphs nest "
                f"deeper than {MAX_DEPTH}. A function may not call itself."
            )
        for proto in protos:
            reader = f"the {printable(proto.op_type)} node {proto.name!r}"
            inputs = [_find(scope, name, reader) if name else ABSENT for name in proto.input]
            key = (domain_named(proto.domain), proto.op_type, proto.overload)
            if function := self._functions.get(key):
                outputs = self._inline(graph, function, proto, inputs, context)
            else:
                outputs = self._add_node(graph, proto, inputs, scope, context)
            if len(outputs) < len(proto.output):
                raise FileFormatError(f"{reader} names more outputs than its {len(outputs)}")
            scope.update(zip(proto.output, outputs, strict=False))

    def _inline(
        self,
        graph: Graph,
        body: FunctionProto,
        caller: NodeProto,
        inputs: list[int],
        context: Context,
    ) -> list[int]:
        attributes = {default.name: default for default in body.attribute_proto}
        attributes |= _attributes(caller, context)
        opsets = {**context.opsets, **opsets_of(body.opset_import)}
        scope = dict(zip(body.input, itertools.chain(inputs, itertools.repeat(ABSENT))))  # noqa: B905
        self._add_nodes(graph, body.node, scope, Context(opsets, attributes, context.depth + 1))
        # A definition leaves out the outputs that its caller does.
        wanted = zip(body.output, caller.output, strict=False)
        return [_find(scope, name, body.name) if is_used else ABSENT for name, is_used in wanted]

    def _add_node(
        self, graph: Graph, proto: NodeProto, inputs: list[int], scope: Scope, context: Context
    ) -> list[int]:
        domain = domain_named(proto.domain)
        op = f"{domain}.{proto.op_type}" if domain else proto.op_type
        attributes = _attributes(proto, context)
        if op == "Constant" and "value" in attributes:
            return [self._constant(attributes["value"].t)]
        if op == "Identity" and len(inputs) == 1:
            return inputs
        inner = Context(context.opsets, context.attributes, context.depth + 1)
        values = {name: self._value(given, scope, inner) for name, given in attributes.items()}
        outputs = [next(self._slots) for _ in proto.output]
        version = context.opsets.get(domain, 0)
        if rule := find_rule(op, version):
            named = max((n + 1 for n, name in enumerate(proto.output) if name), default=0)
            while inputs and inputs[-1] == ABSENT and not rule.raw:
                inputs.pop()
            node = Node(op, proto.name, inputs, outputs[:named], values, version, rule)
        else:
            resolved = NodeProto()
            resolved.CopyFrom(proto)
            del resolved.attribute[:]
            resolved.attribute.extend(attributes.values())
            node = Node(op, proto.name, inputs, outputs, values, version, resolved)
        self._unsupported.update(lacks(node, proto, attributes))
        graph.nodes.append(node)
        return outputs

    def _value(self, attribute: AttributeProto, scope: Scope, context: Context) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            return self.graph(attribute.g, context, scope)
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        if attribute.type == AttributeProto.TENSOR:
            if is_supported(attribute.t.data_type):
                return read_tensor(attribute.t, self._path)
            self._unsupported[f"tensors of {type_name(attribute.t.data_type)}"] += 1
        return helper.get_attribute_value(attribute)


def _attributes(node: NodeProto, context: Context) -> dict[str, AttributeProto]:
    """A node's attributes, with each reference replaced by the caller's attribute, if it has it."""
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif (given := context.attributes.get(attribute.ref_attr_name)) is not None:
            found[attribute.name] = renamed = AttributeProto()
            renamed.CopyFrom(given)
            renamed.name = attribute.name
    return found


def _find(scope: Scope, name: str, reader: str) -> int:
    if name not in scope:
        raise FileFormatError(f"{printable(reader)} reads {name!r}, which no earlier node makes")
    return scope[name]
