"""Expressions as infix Python, with the fewest parentheses that keep the same tree.

Python can evaluate the text of an index expression or a condition, given its variables and its
ranges (`r0`, `r1`, ...), as long as it divides by no zero. Ops that Python lacks appear as calls.
"""

from __future__ import annotations

import math
from enum import IntEnum, auto
from typing import NamedTuple

from uop.ir.node import UOp
from uop.ir.ops import Group, Ops

MAX_INLINE = 240
"""A longer part is given a name, so that shared or deep parts do not multiply the text."""


class Level(IntEnum):
    """Python's precedences, loosest first."""

    CONDITIONAL = auto()
    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    BIT_AND = auto()
    SHIFT = auto()
    SUM = auto()
    PRODUCT = auto()
    UNARY = auto()
    ATOM = auto()


class Text(NamedTuple):
    text: str
    level: Level = Level.ATOM

    def at(self, level: int) -> str:
        """The text as an operand that must bind at least this tightly."""
        return self.text if self.level >= level else f"({self.text})"


_OPERATORS = {
    Ops.NEG: ("-", Level.UNARY),
    Ops.NOT: ("~", Level.UNARY),
    Ops.ADD: ("+", Level.SUM),
    Ops.SUB: ("-", Level.SUM),
    Ops.MUL: ("*", Level.PRODUCT),
    Ops.DIV: ("/", Level.PRODUCT),
    Ops.FLOORDIV: ("//", Level.PRODUCT),
    Ops.MOD: ("%", Level.PRODUCT),
    Ops.SHL: ("<<", Level.SHIFT),
    Ops.SHR: (">>", Level.SHIFT),
    Ops.AND: ("&", Level.BIT_AND),
    Ops.XOR: ("^", Level.BIT_XOR),
    Ops.OR: ("|", Level.BIT_OR),
    Ops.LT: ("<", Level.COMPARISON),
    Ops.LE: ("<=", Level.COMPARISON),
    Ops.EQ: ("==", Level.COMPARISON),
    Ops.NE: ("!=", Level.COMPARISON),
}
_LOGICAL = {Ops.NOT: ("not ", Level.NOT), Ops.AND: ("and", Level.AND), Ops.OR: ("or", Level.OR)}
_NAMED = frozenset(
    {Ops.VARIABLE, Ops.BIND, Ops.RANGE, Ops.SCOPE, Ops.PARAM, Ops.ALLOC, Ops.BUFFER, Ops.CONST}
)


def _leaf(node: UOp) -> Text:
    match node.op:
        case Ops.CONST if not math.isfinite(node.arg):
            return Text(f'float("{node.arg}")')
        case Ops.CONST:
            return Text(repr(node.arg), Level.UNARY if node.arg <= 0 else Level.ATOM)
        case Ops.VARIABLE:
            return Text(node.arg.name)
        case Ops.BIND:
            return Text(node.src[0].arg.name)
        case Ops.RANGE:
            return Text(f"r{node.arg.id}")
    number = node.arg[0] if isinstance(node.arg, tuple) else node.arg
    return Text(f"{node.op.name.lower()}{number}")


def _combine(node: UOp, operands: list[Text]) -> Text:
    op = node.op
    if op in _OPERATORS:
        symbol, level = _LOGICAL[op] if node.dtype.is_bool and op in _LOGICAL else _OPERATORS[op]
        if len(operands) == 1:
            return Text(symbol + operands[0].at(level), level)
        # Python would chain comparisons, so neither side of one may be another.
        left = operands[0].at(level + (op in Group.COMPARISON))
        return Text(f"{left} {symbol} {operands[1].at(level + 1)}", level)
    if op is Ops.WHERE:
        condition, yes, no = operands
        return Text(
            f"{yes.at(Level.OR)} if {condition.at(Level.OR)} else {no.text}", Level.CONDITIONAL
        )
    texts = [operand.text for operand in operands]
    if op is Ops.INDEX or op is Ops.LOAD:
        inside = texts[1:2] if texts[2] == "True" else texts[1:]
        return Text(f"{operands[0].at(Level.ATOM)}[{', '.join(inside)}]")
    if op is Ops.CAST:
        return Text(f"{node.dtype}({texts[0]})")
    if op is Ops.BITCAST:
        texts.append(node.dtype.name)
    elif node.arg is not None and op not in Group.ELEMENTWISE:
        texts.append(repr(node.arg))
    return Text(f"{op.name.lower()}({', '.join(texts)})")


def render(u: UOp) -> str:
    """One Python expression. A long one reads `(_0 := ..., _1 := ..., result)[-1]`."""
    texts: dict[UOp, Text] = {}
    parts: list[str] = []

    def text_of(node: UOp) -> Text:
        return _leaf(node) if node.op in _NAMED else texts[node]

    for node in u.toposort(lambda node: node.op not in _NAMED):
        text = _combine(node, [text_of(source) for source in node.src])
        if len(text.text) > MAX_INLINE and node is not u:
            name = f"_{len(parts)}"
            parts.append(f"{name} := {text.text}")
            text = Text(name)
        texts[node] = text
    result = text_of(u).text
    return f"({', '.join([*parts, result])})[-1]" if parts else result
