"""Turns the numbers of a graph that keep changing into run-time variables.

Positions that have always been equal share a variable, and one that has never changed stays a
constant. Sizes that must be equal, or must be 1, are so in every graph of a family, so the general
graph is as valid as each of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import Enum, auto

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.runtime.lookup.capture import Template

LARGEST_SIZE = 2**48
Numbers = tuple[UOp, ...]


class Role(Enum):
    SIZE = auto()
    OFFSET = auto()
    SCALAR = auto()


class Pattern:
    """A constant or a variable for each position. It is also the guard of what is compiled."""

    def __init__(self, nodes: Numbers) -> None:
        self.nodes = nodes
        first: dict[UOp, int] = {}
        # Where each position finds what it must equal, in a run's numbers followed by `nodes`.
        self._equals = [
            len(nodes) + position if node.op is Ops.CONST else first.setdefault(node, position)
            for position, node in enumerate(nodes)
        ]
        self._variables = [(position, node.arg) for node, position in first.items()]

    def match(self, numbers: Numbers) -> dict[str, Scalar] | None:
        """The value of each variable, if the numbers fit."""
        if tuple(map((numbers + self.nodes).__getitem__, self._equals)) != numbers:
            return None
        values = {}
        for position, (name, low, high) in self._variables:
            value = values[name] = numbers[position].arg
            if value < low or value > high:  # Written so that NaN fits.
                return None
        return values


def generalize(template: Template, history: Sequence[Numbers], *, loosely: bool) -> Pattern:
    """The narrowest pattern that fits every list of numbers in `history`.

    `loosely` gives each offset, and each scalar that cannot be part of a size, its own variable.
    That ends the compiles of a program whose numbers start to change one at a time.
    """
    roles = _roles(template)
    columns = list(zip(*history, strict=True))
    groups: dict[Hashable, list[int]] = {}
    for position, (role, column) in enumerate(zip(roles, columns, strict=True)):
        if loosely and (role is Role.OFFSET or column[0].dtype is not dtypes.index):
            groups[position] = [position]
        elif len(set(column)) > 1:
            groups.setdefault(column, []).append(position)
    nodes = list(history[-1])
    for number, positions in enumerate(groups.values()):
        is_size = any(roles[position] is Role.SIZE for position in positions)
        variable = variable_for(f"n{number}", columns[positions[0]], is_size)
        for position in positions:
            nodes[position] = variable
    return Pattern(tuple(nodes))


def variable_for(name: str, seen: Numbers, is_size: bool) -> UOp:
    """Its bounds are wide, so that the code serves values that have not been seen."""
    dtype = seen[0].dtype
    if dtype is not dtypes.index:
        return UOp.variable(name, dtype=dtype)
    values = [node.arg for node in seen]
    floors = (1,) if is_size else (0, -LARGEST_SIZE)
    low = next((floor for floor in floors if floor <= min(values)), None)
    return UOp.variable(name, low, LARGEST_SIZE if max(values) <= LARGEST_SIZE else None)


def size_positions(template: Template) -> list[int]:
    """Those of a graph's numbers that are sizes."""
    return [position for position, role in enumerate(_roles(template)) if role is Role.SIZE]


def _roles(template: Template) -> list[Role]:
    roles = [
        _role(op, place, len(sources))
        for op, *_, sources in template.entries
        for place, source in enumerate(sources)
        if isinstance(source, DType)
    ]
    return roles + [Role.SCALAR for source in template.outputs if isinstance(source, DType)]


def _role(op: Ops, place: int, count: int) -> Role:
    if op in (Ops.BUFFER, Ops.IOTA) or (op in (Ops.RESHAPE, Ops.EXPAND, Ops.WINDOW) and place > 0):
        return Role.SIZE
    if op in (Ops.PAD, Ops.SHRINK) and place > 0:
        return Role.OFFSET if place <= count // 2 else Role.SIZE
    return Role.SCALAR
