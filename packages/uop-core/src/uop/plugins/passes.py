"""What a plugin gives to add a pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from uop.ir import Stage, UOp
    from uop.runtime.description import Description
    from uop.settings import Options


class PassContext(NamedTuple):
    """All that a pass or a scheduler may know beside the graph."""

    device: Description
    options: Options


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
