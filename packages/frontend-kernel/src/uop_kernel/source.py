"""A function's syntax tree, and errors that point into it.

The text comes from `linecache`, which holds files, and the cells of IPython and of notebooks.
"""

from __future__ import annotations

import ast
import linecache
from functools import cached_property, lru_cache
from types import CodeType, FunctionType

from uop.errors import CompileError

Located = ast.expr | ast.stmt | ast.arg


class RefusalError(Exception):
    """What is wrong, and the way out. Whoever knows the line turns it into a `CompileError`."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem)
        self.problem, self.advice = problem, advice


class Source:
    """The text of a function's file, as it was when this was made."""

    def __init__(self, function: FunctionType) -> None:
        self.function, self.code = function, function.__code__
        self.file = self.code.co_filename
        linecache.checkcache(self.file)
        self._lines = linecache.getlines(self.file, function.__globals__)

    @cached_property
    def definition(self) -> ast.FunctionDef | ast.Lambda:
        found = [node for node in _definitions("".join(self._lines)) if _defines(node, self.code)]
        if len(found) != 1:
            raise CompileError(
                f"cannot find the source of `{self.code.co_name}`, at line "
                f"{self.code.co_firstlineno} of {self.file}. Define it with `def` in a file or a "
                "notebook, and reload the file if it has changed."
            )
        return found[0]

    @cached_property
    def body(self) -> list[ast.stmt]:
        body = self.definition.body
        return body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]

    def mention(self, node: Located) -> str:
        """Ends the message of a fault of the run."""
        return f'in `{self.line(node)}`\n  File "{self.file}", line {node.lineno}'

    def line(self, node: Located) -> str:
        return self._lines[node.lineno - 1].strip()

    def excerpt(self, node: Located) -> str:
        """The node's first line, with carets under the node."""
        data = self._lines[node.lineno - 1].rstrip().encode()  # Columns count bytes.
        stop = node.end_col_offset if node.end_lineno == node.lineno else len(data)
        indent = len(data[: node.col_offset].decode().lstrip())
        carets = "^" * len(data[node.col_offset : stop].decode())
        where = f'  File "{self.file}", line {node.lineno}'
        return f"{where}\n    {self.line(node)}\n    {' ' * indent}{carets}"

    def error(self, node: Located, problem: str, advice: str) -> CompileError:
        return CompileError(f"{problem}\n{self.excerpt(node)}\n{advice}")


@lru_cache(maxsize=16)
def _definitions(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def _defines(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        name, line = "<lambda>", node.lineno
    else:
        name, line = node.name, min([node.lineno, *(x.lineno for x in node.decorator_list)])
    parameters = tuple(x.arg for x in (*node.args.posonlyargs, *node.args.args))
    expected = (code.co_name, code.co_firstlineno, code.co_varnames[: code.co_argcount])
    return (name, line, parameters) == expected
