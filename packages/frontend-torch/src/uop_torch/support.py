"""Which nodes of an ATen graph uop can lower, and what keeps it from the others."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Node

from uop_torch.rules import RULES
from uop_torch.sharing import DTYPES

aten = torch.ops.aten

NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)
_BOOKKEEPING = frozenset(
    {
        *(aten._local_scalar_dense, aten._assert_async, aten._assert_tensor_metadata),
        *(aten.sym_stride, aten.sym_storage_offset, aten.sym_is_contiguous),
        *(aten.nonzero, aten.copy_, aten._unsafe_view),
    }
)
"""What reads a number, or a tensor's description. `nonzero` is uop's, but must run by itself."""
_BY_ADDRESS = (aten.as_strided.default, aten.as_strided_scatter.default)
_LARGE = 1009
"""Stands for a size that depends on data."""


def is_view(node: Node) -> bool:
    """Whether the node's tensors are its first argument's memory."""
    if node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def is_arithmetic(node: Node) -> bool:
    """Whether the node works on Python's numbers alone, as a computation of sizes does."""
    value = node.meta.get("val")
    if value is None and node.target not in (
        aten._assert_scalar.default,
        aten.sym_constrain_range_for_size.default,
    ):
        return False
    given = [source.meta.get("val") for source in node.all_input_nodes]
    return all(isinstance(x, NUMBERS) for x in (*given, 0 if value is None else value))


def typical(size: Any) -> int:
    """A traced size or stride as a number, with no guard."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, _LARGE)))


def _has_gaps(node: Node) -> bool:
    x = node.meta.get("val")
    if not isinstance(x, torch.Tensor) or x.layout is not torch.strided:
        return False
    return typical(x.untyped_storage().nbytes()) > typical(x.numel()) * x.element_size()


def _shows_gaps(node: Node) -> bool:
    """Whether `as_strided` sees memory between a result's elements, which uop would pack."""
    if not any(node.graph.find_nodes(op="call_function", target=op) for op in _BY_ADDRESS):
        return False
    pending = [node] if not is_view(node) and not is_write(node) and _has_gaps(node) else []
    while pending:
        source = pending.pop()
        users = [x for x in source.users if x.all_input_nodes[0] is source]
        if any(user.target in _BY_ADDRESS for user in users):
            return True
        pending += [user for user in users if is_view(user) or _has_gaps(user)]
    return False


def _obstacle(node: Node) -> str | None:
    """The kind of the first of its tensors that uop cannot read."""
    for value in [x.meta.get("val") for x in (node, *node.all_input_nodes)]:
        for x in value if isinstance(value, list | tuple) else (value,):
            if not isinstance(x, torch.Tensor):
                continue
            if x.device.type != "cpu":
                return f"the device {x.device.type}"
            if x.dtype not in DTYPES:
                return str(x.dtype)
            if x.layout is not torch.strided:
                return str(x.layout)
            if x.is_neg():
                return "a negated view"
    return None


def is_lowered(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_lowered(node.all_input_nodes[0])
    rule = RULES.get(node.target)
    if rule is None:
        return is_arithmetic(node)
    return _obstacle(node) is None and rule.accepts(node) and not _shows_gaps(node)


def what_is_missing(node: Node) -> str | None:
    """For a node that is not lowered: its op, unless PyTorch computes nothing for it."""
    if node.target is operator.getitem or is_view(node):
        return None
    obstacle = _obstacle(node)
    if getattr(node.target, "overloadpacket", None) in _BOOKKEEPING and obstacle is None:
        return None
    name = str(node.target)
    if obstacle is not None:
        return f"{name} on {obstacle}"
    return f"{name} with these arguments" if node.target in RULES else name


def is_write(node: Node) -> bool:
    schema: Any = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable
