"""Graphs as flat Python source, one node to a line.

The text rebuilds the identical node when it is run. `load_pyrender` reads it without running it.
"""

from __future__ import annotations

import ast
import math
import re
from typing import Any

from uop.errors import FileFormatError
from uop.ir.node import UOp
from uop.ir.printers import table
from uop.ir.printers.table import ENUMS, FORMAT_VERSION, RECORDS

_HEADER = re.compile(r"\s*# uop graph, format ([0-9]{1,9})\b")
_ROOT = "graph"


def _spell_tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' if len(items) == 1 else ''})"


def _spell_dtype(name: str) -> str:
    return f"dtypes.{name.replace('bool', 'bool_')}"


def _spell(data: Any, used: set[str]) -> str:
    """An encoded value as source. The names that it needs are added to `used`."""
    if not isinstance(data, list):
        return repr(data)
    kind, *fields = data
    if kind == "float":
        return str(fields[0]) if math.isfinite(float(fields[0])) else f'float("{fields[0]}")'
    if kind == "UOp":
        return f"u{fields[0]}"
    if kind == "DType":
        return _spell_dtype(fields[0])
    if kind in ENUMS:
        used.add(kind)
        return f"{kind}.{fields[0]}"
    items = [_spell(field, used) for field in fields]
    if kind == "tuple":
        return _spell_tuple(items)
    used.add(kind)
    return f"{kind}({', '.join(items)})"


def pyrender(u: UOp) -> str:
    """Python source that leaves this very node in the variable `graph`."""
    used = {"Ops", "UOp"}
    lines = []
    for number, (op, dtype, sources, arg, tag) in enumerate(table.to_table([u])["rows"]):
        parts = [f"Ops.{op}", _spell_dtype(dtype)]
        if sources:
            parts.append(_spell_tuple([f"u{source}" for source in sources]))
        named = {"arg": arg, "tag": tag}
        parts += [f"{name}={_spell(x, used)}" for name, x in named.items() if x is not None]
        lines.append(f"u{number} = UOp({', '.join(parts)})")
    header = [
        f"# uop graph, format {FORMAT_VERSION}",
        "from uop import dtypes",
        f"from uop.ir import {', '.join(sorted(used))}",
    ]
    return "\n".join([*header, "", *lines, f"{_ROOT} = u{len(lines) - 1}", ""])


def _read(value: ast.expr, numbers: dict[str, int]) -> Any:
    """Source as an encoded value: the inverse of `_spell`."""
    match value:
        case ast.Constant(float(number)):
            return ["float", number]
        case ast.Constant(None | int() | str() as plain):
            return plain
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return ["float", -number] if isinstance(number, float) else -number
        case ast.Name(name):
            if name not in numbers:
                raise ValueError(f"{name} is not defined above")
            return ["UOp", numbers[name]]
        case ast.Tuple(items):
            return ["tuple", *[_read(item, numbers) for item in items]]
        case ast.Attribute(ast.Name("dtypes"), name):
            return ["DType", name.removesuffix("_")]
        case ast.Attribute(ast.Name(kind), name) if kind in ENUMS:
            return [kind, name]
        case ast.Attribute(ast.Attribute(ast.Name("dtypes"), name), "memory"):
            return ["DType", f"{name.removesuffix('_')}.memory"]
        case ast.Call(
            ast.Attribute(ast.Attribute(ast.Name("dtypes"), name), "vec"), [ast.Constant(lanes)], []
        ):
            return ["DType", f"{name.removesuffix('_')}.vec({lanes!r})"]
        case ast.Call(ast.Name(kind), fields, []) if kind == "float" or kind in RECORDS:
            return [kind, *[_read(field, numbers) for field in fields]]
    raise ValueError(f"`{ast.unparse(value)}` is not a value that a node can hold")


def _read_row(call: ast.Call, numbers: dict[str, int]) -> list[Any]:
    named = {keyword.arg: _read(keyword.value, numbers) for keyword in call.keywords}
    sources: list[Any]
    match [_read(value, numbers) for value in call.args]:
        case [["Ops", op], ["DType", dtype]]:
            sources = []
        case [["Ops", op], ["DType", dtype], ["tuple", *sources]]:
            pass
        case _:
            raise ValueError("a node takes an op, a dtype and a tuple of sources")
    if not named.keys() <= {"arg", "tag"}:
        raise ValueError("a node takes only `arg` and `tag` by name")
    if not all(isinstance(source, list) and source[0] == "UOp" for source in sources):
        raise ValueError("a source is the name of a node")
    return [op, dtype, [source[1] for source in sources], named.get("arg"), named.get("tag")]


def _parse(text: str) -> list[ast.stmt]:
    text = text.removeprefix("\ufeff")
    header = _HEADER.match(text)
    if header is None:
        raise FileFormatError("this is not a graph: it must start with `# uop graph, format N`")
    table.check_version(int(header[1]))
    try:
        return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise FileFormatError(f"the graph is not valid Python: {error}") from error


def load_pyrender(text: str) -> UOp:
    """The node that `pyrender` wrote. Any other text raises `FileFormatError`."""
    statements = _parse(text)
    nodes: list[UOp] = []
    numbers: dict[str, int] = {}
    for statement in statements:
        try:
            match statement:
                case ast.ImportFrom("uop" | "uop.ir"):
                    pass
                case ast.Assign([ast.Name(name)], ast.Call(ast.Name("UOp")) as call):
                    nodes.append(table.build_node(_read_row(call, numbers), nodes))
                    numbers[name] = len(nodes) - 1
                case ast.Assign([ast.Name(name)], ast.Name(root)) if name == _ROOT:
                    # Text that was cut short within this line would name an earlier node.
                    if statement is not statements[-1] or numbers.get(root) != len(nodes) - 1:
                        raise ValueError(f"`{_ROOT}` must come last, and name the last node")
                    return nodes[-1]
                case _:
                    raise ValueError("expected `name = UOp(...)`")
        except table.MALFORMED as error:
            raise FileFormatError(f"line {statement.lineno} of the graph: {error}") from error
    raise FileFormatError(f"the graph is cut short: it does not end with `{_ROOT} = ...`")
