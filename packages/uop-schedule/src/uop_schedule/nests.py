"""What fusion decides: loop nests, and how each value reaches the places that use it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from uop.ir import Dim, UOp
from uop.ir.loops import TRUE
from uop_schedule.movement import Index

Path = tuple[UOp, ...]
"""Ranges that enclose each other, outermost first."""


@dataclass(eq=False)
class Nest:
    """Values that are written to memory by one loop nest."""

    ranges: Path
    level: int
    """A nest reads only what nests of higher levels wrote, so there are no cycles."""
    roots: list[UOp] = field(default_factory=list)
    frontier: set[UOp] = field(default_factory=set)
    """What the nest would read from memory if nothing more were fused into it."""
    reduced: set[UOp] = field(default_factory=set)
    """What is `reduced_into` its roots."""
    size: int = 0
    """The `code_size` of the ops fused so far."""


class Access(NamedTuple):
    """One element of a value, as a function of the ranges of a nest."""

    nest: Nest
    at: Index
    gate: UOp = TRUE
    """Where it is false, the index may be out of range and the element is not used."""

    @property
    def scopes(self) -> frozenset[UOp]:
        return self.gate.scopes.union(*[i.scopes for i in self.at])


class Role(Enum):
    """What a range inside a nest is for."""

    REDUCTION = auto()
    CONTRACTION = auto()
    STAGE = auto()


class Evaluation(NamedTuple):
    """How one access of a value is computed."""

    operands: tuple[Access | None, ...]
    """`None` for an operand that is not read at an index known from the ranges alone."""
    ranges: Path = ()
    """Those that a reduction closes, or that a scan runs along."""
    inside: UOp = TRUE
    """False where the element is padding."""


class LocalStage(NamedTuple):
    """A value that is staged over some of its axes, inside the loops over the others."""

    access: Access
    axes: tuple[int, ...]


@dataclass
class Fusion:
    nodes: list[UOp]
    """In topological order."""
    nests: list[Nest] = field(default_factory=list)
    accesses: dict[UOp, dict[Access, None]] = field(default_factory=dict)
    evaluations: dict[UOp, dict[Access, Evaluation]] = field(default_factory=dict)
    local: dict[UOp, LocalStage] = field(default_factory=dict)
    written: dict[UOp, Access] = field(default_factory=dict)
    """Values in memory, and the access that computes each."""
    orders: dict[UOp, tuple[int, ...]] = field(default_factory=dict)
    """The axes of each value in memory that is not row-major, from the slowest to the fastest."""
    reasons: dict[UOp, str] = field(default_factory=dict)
    """Why each staged value is staged."""


def squeezed(shape: tuple[Dim, ...]) -> tuple[Dim, ...]:
    return tuple(size for size in shape if size != 1)
