"""Graphs for people to read: as a tree, and as a numbered list."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from uop.ir.args import Callee
from uop.ir.node import UOp
from uop.ir.printers.infix import render
from uop.ir.printers.table import number_nodes

MAX_INDENT = 40
"""A subtree below this depth is named and printed afterwards, so that lines stay short."""


def _describe(node: UOp, names: Mapping[UOp, str]) -> str:
    """What follows a node's op and sources: its argument and its tag."""
    arg = node.arg
    if isinstance(arg, Callee):
        text = f" Callee({names.get(arg.kernel) or arg.kernel.arg!s}, writes={arg.writes})"
    else:
        text = "" if arg is None else f" {arg!r}"
    return text if node.tag is None else f"{text} tag={node.tag!r}"


def _type_of(node: UOp) -> str:
    sizes = [render(size) if isinstance(size, UOp) else str(size) for size in node.shape]
    return f"{node.dtype}[{', '.join(sizes)}]" if sizes else node.dtype.name


def listing(u: UOp) -> str:
    """A line for each node, after its sources. The kernel of a `CALL` is listed before it."""
    names = {node: f"%{number}" for node, number in number_nodes([u]).items()}
    lines = []
    for node, name in names.items():
        sources = "".join(f" {names[source]}" for source in node.src)
        lines.append(f"{name} = {node.op.name} {_type_of(node)}{sources}{_describe(node, names)}")
    return "\n".join(lines)


def pretty(u: UOp) -> str:
    """A tree, in which a shared node is named where it first appears. Leaves are just repeated."""
    uses = Counter(source for node in u.toposort() for source in node.src)
    names: dict[UOp, str] = {}
    printed: set[UOp] = set()
    lines = []
    trees = [u]
    for tree in trees:
        stack = [(tree, 0)]
        while stack:
            node, depth = stack.pop()
            indent = "  " * depth
            if node.src and node not in names and (uses[node] > 1 or depth == MAX_INDENT):
                names[node] = f"x{len(names)}"
                if depth == MAX_INDENT:
                    printed.add(node)
                    trees.append(node)
            if node in printed and depth:
                lines.append(indent + names[node])
                continue
            label = ""
            if node in names:
                printed.add(node)
                label = f"{names[node]} = "
            lines.append(f"{indent}{label}{node.op.name} {_type_of(node)}{_describe(node, {})}")
            stack.extend((source, depth + 1) for source in reversed(node.src))
    return "\n".join(lines)
