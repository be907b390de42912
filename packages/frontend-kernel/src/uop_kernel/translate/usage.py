"""What the text of a loop does with names: which it sets, and which it only reduces."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from uop.ir import Ops

_REDUCING: dict[type, Ops] = {
    ast.Add: Ops.ADD,
    ast.Sub: Ops.ADD,
    ast.Mult: Ops.MUL,
    ast.And: Ops.AND,
    ast.Or: Ops.OR,
    ast.BitAnd: Ops.AND,
    ast.BitOr: Ops.OR,
    ast.BitXor: Ops.XOR,
}


class Usage(NamedTuple):
    mentions: dict[str, list[ast.Name]]
    assigned: dict[str, list[ast.Name]]
    """The targets that set each name, in the order of the text."""
    rebound: frozenset[str]
    """Those that are set other than by `+=` and its kin, which change an array in place."""
    counters: frozenset[str]
    """The targets of `for` loops."""
    statements: dict[ast.expr, ast.AugAssign | ast.Assign]
    """The assignment of each target that stands alone."""
    exits: bool
    """It may be left by `break` or `return`."""
    returns: bool


@lru_cache(maxsize=256)
def usage_of(loop: ast.For | ast.While) -> Usage:
    head = loop.target if isinstance(loop, ast.For) else loop.test
    nodes = [node for part in (head, *loop.body) for node in _walk(part)]
    mentions: dict[str, list[ast.Name]] = {}
    statements: dict[ast.expr, ast.AugAssign | ast.Assign] = {}
    for node in nodes:
        if isinstance(node, ast.Name):
            mentions.setdefault(node.id, []).append(node)
        elif isinstance(node, ast.AugAssign):
            statements[node.target] = node
        elif isinstance(node, ast.Assign) and len(node.targets) == 1:
            statements[node.targets[0]] = node
    stores = {
        name: [x for x in xs if isinstance(x.ctx, ast.Store)] for name, xs in mentions.items()
    }
    assigned = {name: targets for name, targets in stores.items() if targets}
    rebound = frozenset(
        name
        for name, targets in assigned.items()
        if not all(isinstance(statements.get(x), ast.AugAssign) for x in targets)
    )
    targets = [node.target for node in (loop, *nodes) if isinstance(node, ast.For)]
    counters = frozenset(x.id for part in targets for x in _walk(part) if isinstance(x, ast.Name))
    returns = any(isinstance(node, ast.Return) for node in nodes)
    exits = returns or _breaks(loop.body)
    return Usage(mentions, assigned, rebound, counters, statements, exits, returns)


def _walk(root: ast.AST) -> Iterator[ast.AST]:
    """In the order of the text, without the targets of comprehensions, which are their own."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        is_clause = isinstance(node, ast.comprehension)
        stack += reversed(list(ast.iter_child_nodes(node))[is_clause:])


def _breaks(body: Sequence[ast.stmt]) -> bool:
    stack = list(body)
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Break):
            return True
        if isinstance(node, ast.If | ast.For | ast.While):
            stack += [*node.body, *node.orelse] if isinstance(node, ast.If) else node.orelse
    return False


def reduction_of(
    usage: Usage, name: str, op_of_call: Callable[[ast.expr], Ops | None]
) -> Ops | ast.Name:
    """The one op by which a loop reduces a name, or else a mention that stands in the way."""
    ops: list[Ops] = []
    explained: set[ast.expr] = set()
    for target in usage.assigned[name]:
        statement = usage.statements.get(target)
        step: tuple[Ops | None, ast.expr] | None = None
        if isinstance(statement, ast.AugAssign):
            step = _REDUCING.get(type(statement.op)), target
        elif statement is not None:
            step = _step(statement.value, name, op_of_call)
        if step is None or step[0] is None or step[0] is not (*ops, step[0])[0]:
            return target
        ops.append(step[0])
        explained |= {target, step[1]}
    return next((x for x in usage.mentions[name] if x not in explained), ops[0])


def _step(
    value: ast.expr, name: str, op_of_call: Callable[[ast.expr], Ops | None]
) -> tuple[Ops | None, ast.expr] | None:
    """An op that leads from a mention of the name to the whole value, and that mention."""
    stack: list[tuple[ast.expr, Ops | None]] = [(value, None)]
    while stack:
        node, outer = stack.pop()
        op, operands = None, []
        if isinstance(node, ast.Name) and node.id == name:
            return outer, node
        if isinstance(node, ast.BinOp):
            op = _REDUCING.get(type(node.op))
            operands = [node.left] if isinstance(node.op, ast.Sub) else [node.left, node.right]
        elif isinstance(node, ast.BoolOp):
            op, operands = _REDUCING[type(node.op)], node.values
        elif isinstance(node, ast.Call) and len(node.args) > 1:
            op, operands = op_of_call(node.func), node.args
        if op is not None and outer in (None, op):
            stack += [(operand, op) for operand in operands]
    return None
