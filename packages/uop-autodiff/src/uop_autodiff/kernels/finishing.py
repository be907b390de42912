"""Turns a draft into a valid kernel that holds only what its results need.

A derived kernel is first built with every value, tape and argument that it could need. What it
does need is then a matter of reachability, down to single slots of loops and branches.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from uop.ir import Group, Ops, Signature, UOp, loops
from uop.ir.liveness import Liveness
from uop.ir.loops import memories_of


class Role(Enum):
    INPUT = auto()
    """What the original kernel was given in the slot. A replay may overwrite it."""
    RESULT = auto()
    """What the original kernel left in the slot."""
    COTANGENT = auto()
    """That of the slot's result on entry, and that of its input at the end."""
    POSITIONS = auto()
    """Where the original kernel writes to the slot."""
    OVERWRITTEN = auto()
    """What those positions held."""
    TRIPS = auto()
    """The most trips of the loop with this number."""


class Argument(NamedTuple):
    role: Role
    slot: int


class Derived(NamedTuple):
    """A kernel whose scalars are among those of the original, but for counts of trips."""

    kernel: UOp
    arguments: tuple[Argument, ...]
    writes: tuple[int, ...]


def unused_name(kernel: UOp, stem: str) -> str:
    """No scalar's name starts with it, however often the kernel was derived or batched before."""
    names = (f"{stem}.{number}" for number in itertools.count())
    return next(name for name in names if not any(x.startswith(name) for x in kernel.arg.scalars))


def finish(
    name: str, arguments: Mapping[UOp, Argument], versions: Mapping[UOp, UOp], wanted: Iterable[UOp]
) -> Derived:
    """The kernel that leaves the `wanted` parameters at their last `versions`."""
    nodes = UOp.sink(*versions.values()).toposort()[:-1]
    memories, liveness = memories_of(nodes), Liveness(nodes)
    written: list[UOp] = []
    found = [param for param in wanted if versions[param] is not param]
    while found:  # A parameter that is written at all must be among the results.
        written += found
        liveness.reach([versions[param] for param in found])
        targets = (memories[n.src[0]] for n in nodes if n.op in Group.WRITE and n in liveness.live)
        found = [m for m in dict.fromkeys(targets) if m.op is Ops.PARAM and m not in written]

    live = [node for node in nodes if node in liveness.live]
    params = [node for node in live if node.op is Ops.PARAM]
    scalars = tuple(dict.fromkeys(node.arg.name for node in live if node.op is Ops.VARIABLE))
    done = liveness.pruned({param: slot for slot, param in enumerate(params)})
    results = [done[versions[param]] for param in written]
    signature = Signature(name, len(params), scalars, repeatable=True)
    kernel = loops.renumber(UOp.sink(*results, arg=signature))
    roles = tuple(arguments[param] for param in params)
    return Derived(kernel, roles, tuple(sorted(map(params.index, written))))
