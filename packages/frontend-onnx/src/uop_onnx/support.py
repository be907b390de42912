"""Whether uop can run a node: its operator, its attributes, and the types that they name.

All that can be told without the node's inputs is told here, so that it is refused at load.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from onnx import AttributeProto, NodeProto, defs

from uop.errors import FileFormatError
from uop_onnx.graph import Node
from uop_onnx.registry import Rule
from uop_onnx.values import is_supported, type_name

OLDEST_OPSET = 7
"""Before it, operators broadcast in another way."""
_ELEMENT_TYPES = ("to", "dtype", "output_dtype", "output_datatype")
"""The attributes that name one."""


def domain_named(name: str) -> str:
    return "" if name == "ai.onnx" else name


def printable(text: object) -> str:
    """A name from the file cannot send control characters to a terminal."""
    return text if isinstance(text, str) and text.isprintable() else repr(text)


def find_schema(node: NodeProto, version: int) -> Any:
    """The operator's `OpSchema`, whose stub lacks what tells of definitions, or `None`."""
    try:
        return defs.get_schema(node.op_type, version, domain_named(node.domain))
    except (defs.SchemaError, TypeError):
        return None


def lacks(node: Node, proto: NodeProto, attributes: Mapping[str, AttributeProto]) -> Iterator[str]:
    """What the node needs and uop does not have. A node that the standard forbids is an error."""
    schema = find_schema(proto, node.version)
    rule = node.rule if isinstance(node.rule, Rule) else None
    if not domain_named(proto.domain) and not _is_known(proto, node.version):
        yield f"operator set {node.version} (it runs {OLDEST_OPSET} to {defs.onnx_opset_version()})"
        return
    if schema is None or not (rule or _is_defined(schema)):
        yield printable(node.op)
        return
    declared = schema.attributes if attributes else {}
    taken = rule.signature.parameters.keys() - {"call"} if rule else declared.keys()
    if unknown := sorted(attributes.keys() - taken, key=str):
        yield from (f"the attribute {name!r} of {node.op}" for name in unknown)
        return
    for name, given in attributes.items():
        if name in declared and given.type != int(declared[name].type):
            raise _misfit(node, f"{name} must be of the type {declared[name].type.name}")
        if name in _ELEMENT_TYPES and given.i and not is_supported(given.i):
            yield f"tensors of {type_name(given.i)}"
    if rule:
        yield from _lacks_of_rule(node, rule)


def _lacks_of_rule(node: Node, rule: Rule) -> Iterator[str]:
    extra = {"call": None} if "call" in rule.signature.parameters else {}
    try:
        rule.signature.bind(*node.inputs, **node.attributes, **extra)
    except TypeError as error:
        raise _misfit(node, str(error)) from None
    for name, value in node.attributes.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and item not in (rule.choices(name) or [item]):
                yield f"{node.op} with {name}={item!r}"


def _misfit(node: Node, reason: str) -> FileFormatError:
    return FileFormatError(f"the {node.op} node {node.name!r} does not fit its operator: {reason}")


def _is_known(node: NodeProto, version: int) -> bool:
    """An older operator set will do for an operator that did not change after it."""
    if version >= OLDEST_OPSET:
        return version <= defs.onnx_opset_version()
    schema = find_schema(node, OLDEST_OPSET)
    return schema is not None and bool(schema.since_version <= version)


def _is_defined(schema: Any) -> bool:
    """Whether the standard defines an operator by others."""
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)
