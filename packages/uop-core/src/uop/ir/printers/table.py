"""Graphs as JSON-able tables, equal for equal graphs in every process.

A row is `[op, dtype, sources, arg, tag]`, and refers to earlier rows by number. `None`, booleans,
integers and strings stand for themselves. Any other value is a list that starts with the name of
its type. Origins and payloads are no part of a node's identity, and are left out.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from numbers import Integral
from typing import Any

from uop import dtypes
from uop.dtypes import DType
from uop.errors import FileFormatError
from uop.ir import args
from uop.ir.node import UOp
from uop.ir.ops import Ops

FORMAT_VERSION = 1

_TYPES = {name: value for name, value in vars(args).items() if isinstance(value, type)}
ENUMS = {name: kind for name, kind in _TYPES.items() if issubclass(kind, Enum) and len(kind)}
RECORDS = {name: kind for name, kind in _TYPES.items() if issubclass(kind, tuple)}

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What building nodes from arbitrary data can raise."""

_DTYPE = re.compile(r"(\w+)(?:(\.memory)|\.vec\(([1-9][0-9]{0,5})\))?")


def _held_nodes(node: UOp) -> Iterator[UOp]:
    """The nodes inside an argument or a tag, such as the kernel of a `CALL`."""
    values = [node.tag, node.arg]
    while values:
        value = values.pop()
        if isinstance(value, UOp):
            yield value
        elif isinstance(value, tuple):
            values.extend(reversed(value))


def _needs(node: UOp) -> Iterator[UOp]:
    if node.tag is None and not isinstance(node.arg, tuple | UOp):
        return iter(node.src)
    return iter((*_held_nodes(node), *node.src))


def number_nodes(roots: Iterable[UOp]) -> dict[UOp, int]:
    """Every node and its number, after its sources and the nodes in its argument."""
    numbers: dict[UOp, int] = {}
    for root in roots:
        stack = [] if root in numbers else [(root, _needs(root))]
        while stack:
            node, needs = stack[-1]
            for need in needs:
                if need not in numbers:
                    stack.append((need, _needs(need)))
                    break
            else:
                numbers[node] = len(numbers)
                stack.pop()
    return numbers


def encode(value: object, numbers: dict[UOp, int]) -> Any:
    """An argument or a tag as JSON-able data."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if isinstance(value, float):
        return ["float", repr(float(value))]
    if isinstance(value, Enum) and ENUMS.get(kind.__name__) is kind:
        return [kind.__name__, value.name]
    if isinstance(value, tuple):
        # A record of a plugin's own equals the plain tuple, and so gives the same node.
        name = kind.__name__ if RECORDS.get(kind.__name__) is kind else "tuple"
        return [name, *[encode(item, numbers) for item in value]]
    if isinstance(value, UOp):
        return ["UOp", numbers[value]]
    if isinstance(value, DType):
        return ["DType", value.name]
    if isinstance(value, Integral):
        return int(value)
    raise TypeError(
        f"cannot write {value!r}, of type {kind.__name__}, as a node's argument or tag. "
        "Use numbers, strings, tuples, dtypes, nodes and the types of uop.ir.args."
    )


def _dtype_named(name: str) -> DType:
    match = _DTYPE.fullmatch(name)
    if match is None or match[1] not in dtypes.BY_NAME:
        raise ValueError(f"there is no dtype {name!r}")
    scalar = dtypes.BY_NAME[match[1]]
    return scalar.memory if match[2] else scalar.vec(int(match[3] or 1))


def _earlier(number: object, nodes: Sequence[UOp]) -> UOp:
    if type(number) is not int or not 0 <= number < len(nodes):
        raise ValueError(f"{number!r} is not the number of an earlier node")
    return nodes[number]


def _member(kind: str, name: str) -> Any:
    if name not in ENUMS[kind].__members__:
        raise ValueError(f"there is no {kind}.{name}")
    return ENUMS[kind][name]


def _decode(data: Any, nodes: Sequence[UOp]) -> Any:
    if data is None or isinstance(data, int | str):
        return data
    kind, *fields = data
    if kind == "tuple" or kind in RECORDS:
        items = [_decode(field, nodes) for field in fields]
        return tuple(items) if kind == "tuple" else RECORDS[kind](*items)
    (field,) = fields
    if kind in ENUMS:
        return _member(kind, field)
    if kind == "UOp":
        return _earlier(field, nodes)
    if kind == "DType":
        return _dtype_named(field)
    if kind == "float":
        return float(field)
    raise ValueError(f"there is no type {kind!r}")


def build_node(row: Sequence[Any], nodes: Sequence[UOp]) -> UOp:
    """The node of a row, given those of the earlier rows."""
    name, dtype_name, sources, arg, tag = row
    op, dtype, value = _member("Ops", name), _dtype_named(dtype_name), _decode(arg, nodes)
    # Interning takes 1 for True, so a constant of the wrong type would pass for the right one.
    if op is Ops.CONST and repr(value) != repr(dtype.convert(value)):
        raise ValueError(f"{value!r} is not a constant of dtype {dtype}")
    src = tuple([_earlier(number, nodes) for number in sources])
    return UOp(op, dtype, src, value, _decode(tag, nodes))


def check_version(version: object) -> None:
    if version != FORMAT_VERSION:
        raise FileFormatError(
            f"this graph is in format {version!r}, and this uop reads format {FORMAT_VERSION}. "
            "If a newer uop wrote it, upgrade."
        )


def to_table(nodes: Iterable[UOp]) -> dict[str, Any]:
    """The nodes and all that they are built from."""
    roots = list(nodes)
    numbers = number_nodes(roots)
    rows = [
        [
            node.op.name,
            node.dtype.name,
            [numbers[source] for source in node.src],
            encode(node.arg, numbers),
            encode(node.tag, numbers),
        ]
        for node in numbers
    ]
    return {"version": FORMAT_VERSION, "rows": rows, "roots": [numbers[root] for root in roots]}


def from_table(table: Any) -> list[UOp]:
    """The very nodes that `to_table` was given. Anything else raises `FileFormatError`."""
    if not isinstance(table, dict) or not {"version", "rows", "roots"} <= table.keys():
        raise FileFormatError("this is not a table of nodes, which has a version, rows and roots")
    check_version(table["version"])
    nodes: list[UOp] = []
    try:
        for row in table["rows"]:
            nodes.append(build_node(row, nodes))
        return [_earlier(number, nodes) for number in table["roots"]]
    except MALFORMED as error:
        raise FileFormatError(f"the table is malformed after {len(nodes)} rows: {error}") from error
