"""Expands an operator that has no rule into the graph by which the standard defines it."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import FunctionProto, NodeProto, TypeProto, defs, helper

from uop.errors import UnsupportedError
from uop_onnx.graph import Graph
from uop_onnx.parsing import Context, Parser
from uop_onnx.support import find_schema
from uop_onnx.values import Value, shape_of, type_of


def expand(node: NodeProto, version: int, inputs: Sequence[Value], parser: Parser) -> Graph:
    """A definition may depend on the inputs' types and shapes, so it is found only now."""
    schema = find_schema(node, version)
    if versions := schema.context_dependent_function_opset_versions:
        types = [_declared(value).SerializeToString() for value in inputs]
        text = schema.get_context_dependent_function_with_opset_version(
            _nearest(versions, version), node.SerializeToString(), types
        )
    else:
        chosen = _nearest(schema.function_opset_versions, version)
        text = schema.get_function_with_opset_version(chosen)
    body = FunctionProto.FromString(text)
    if not body.node:
        raise UnsupportedError("the standard does not define it for these inputs and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.type)
    graph = parser.function(
        body, node, Context({"": defs.onnx_opset_version(), node.domain: version})
    )
    parser.require_support()
    return graph


def _nearest(versions: Sequence[int], version: int) -> int:
    return max((known for known in versions if known <= version), default=min(versions))


def _declared(value: Value) -> TypeProto:
    if value is None:
        return TypeProto()
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_declared(value[0] if value else None))
    return helper.make_tensor_type_proto(type_of(value), shape_of(value))
