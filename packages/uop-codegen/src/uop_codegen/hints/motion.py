"""How an access moves through its memory as the loops around it run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from uop.ir import Ops, UOp, substitute
from uop.ir.algebra import linear_form
from uop.ir.sizes import typical_size
from uop_codegen.scopes import ScopeTree

LINE = 64
"""Bytes in a line of cache."""


def bytes_in(memory: UOp) -> int:
    """Of a `PARAM`. One of symbolic size is taken to be small."""
    return typical_size(memory.src[0]) * memory.dtype.itemsize


class Line(NamedTuple):
    """Equal for neighbours that one prefetch serves."""

    memory: UOp
    terms: tuple[tuple[UOp, int], ...]
    number: int


def line_of(memory: UOp, position: UOp) -> Line:
    form = linear_form(position)
    return Line(memory, tuple(form.terms.items()), form.constant * memory.dtype.itemsize // LINE)


def in_same_loops(position: UOp, replacements: Mapping[UOp, UOp]) -> UOp:
    """A substitution that spares the sizes of loops: a new size would make a new loop."""
    return substitute(position, {**{scope: scope for scope in position.scopes}, **replacements})


class Motion:
    """Of the positions in one kernel, whose nodes are given in topological order."""

    def __init__(self, nodes: Sequence[UOp]) -> None:
        self._slopes: dict[UOp, dict[UOp, int | None]] = {}
        self._tree = ScopeTree(nodes)

    def scopes(self, node: UOp) -> list[UOp]:
        """At the loop level, those that a node depends on, innermost first."""
        return [scope for scope in reversed(self._tree.around(node)) if scope in node.scopes]

    def slope(self, position: UOp, loop: UOp) -> int | None:
        """How far a position usually moves in one trip. Ends of lines and tails are rare."""
        if loop not in position.scopes:
            return 0
        if loop.op is not Ops.RANGE:
            return None
        known = self._slopes.setdefault(loop, {loop: 1})
        for node in position.toposort(lambda x: x not in known and loop in x.scopes):
            known[node] = _slope(node, [known.get(source, 0) for source in node.src])
        return known[position]


def _slope(node: UOp, sources: list[int | None]) -> int | None:
    if node.op is Ops.RANGE:
        return 0  # An inner loop, whose size changes.
    if len(sources) != 2 or (a := sources[0]) is None or (b := sources[1]) is None:
        return None
    if node.op is Ops.MUL:
        return a * int(node.src[1].value) if node.src[1].op is Ops.CONST else None
    usual = {Ops.ADD: a + b, Ops.MIN: max(a, b), Ops.MAX: min(a, b), Ops.MOD: a, Ops.FLOORDIV: 0}
    return usual.get(node.op)
