"""What a plugin gives to add a pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from uop.ir import Stage, UOp
    from uop.runtime.description import Description
    from uop.runtime.device import Device
    from uop.settings import Options


class Decide(Protocol):
    def __call__(self, name: str, *choices: int) -> int:
        """One of several choices that are all right: the first, unless the tuner knows better."""

    def __hash__(self) -> int:
        """A context is a key of the cache of kernels."""


def _first_choice(name: str, *choices: int) -> int:
    return choices[0]


class PassContext(NamedTuple):
    """All that a pass or a scheduler may know beside the graph."""

    device: Description
    options: Options
    decide: Decide = _first_choice


Tuner = Callable[["UOp", "Device", PassContext], PassContext]
"""Gives the context whose `decide` makes a kernel fastest on a device."""


@dataclass(frozen=True)
class Pass:
    """A named step from graph to graph, at one level of the IR."""

    name: str
    stage: Stage
    """The level of the graph that the pass takes."""
    run: Callable[[UOp, PassContext], UOp]
    after: str | tuple[str, ...] = ()
    before: str | tuple[str, ...] = ()
    optimization: bool = False
    """The program is right without it, so `optimize=False` skips it."""
