"""Numbers for the things that a page mentions many times, so that each is stored once.

No node is kept alive here: the runtime updates a buffer in place only if nothing holds its node.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from uop.ir import Ops, UOp, render
from uop.ir.args import Allocation, Axis, BufferId, Callee, Origin, Reduction, Signature, Variable
from uop.ir.loops import FIRST_FRESH_ID

Item = TypeVar("Item", bound=Hashable)
NO_LINE = -1


class Table(Generic[Item]):
    def __init__(self) -> None:
        self._numbers: dict[Item, int] = {}

    def number(self, item: Item) -> int:
        return self._numbers.setdefault(item, len(self._numbers))

    def items(self) -> list[Item]:
        return list(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


class Label(NamedTuple):
    op: str
    type: str
    argument: str


class Nodes:
    """A row is a node's label, its line and its sources, which all come before it."""

    def __init__(self) -> None:
        self.rows: Table[tuple[int, ...]] = Table()
        self.labels: Table[Label] = Table()
        self.lines: Table[tuple[str, int]] = Table()
        self._known: weakref.WeakKeyDictionary[UOp, int] = weakref.WeakKeyDictionary()

    def number(self, root: UOp) -> int:
        known = self._known
        for node in root.toposort(lambda node: node not in known):
            label = self.labels.number(Label(node.op.name, _type(node), _argument(node)))
            sources = [known[source] for source in node.src]
            known[node] = self.rows.number((label, self.line(node.origin), *sources))
        return known[root]

    def line(self, origin: Origin | None) -> int:
        return NO_LINE if origin is None else self.lines.number((origin.file, origin.line))


def _type(node: UOp) -> str:
    sizes = [render(size) if isinstance(size, UOp) else str(size) for size in node.shape]
    return f"{node.dtype.name}[{', '.join(sizes)}]" if sizes else node.dtype.name


def _argument(node: UOp) -> str:
    text = _short(node.arg)
    return text if node.tag is None else f"{text} tag={node.tag!r}".strip()


def _id(number: int) -> str:
    """Ids are long until a kernel is renumbered, and a prime stands for what they all share."""
    return str(number) if number < FIRST_FRESH_ID else f"{number - FIRST_FRESH_ID}'"


def _short(argument: object) -> str:
    match argument:
        case None:
            return ""
        case Ops() | Variable() | Signature():
            return argument.name
        case Axis(number, kind):
            return f"r{_id(number)} {kind.name.lower()}"
        case Allocation(number, space):
            return f"{_id(number)} {space.name.lower()}"
        case BufferId(number, device):
            return f"{number} on {device}"
        case Callee(kernel):
            return _short(kernel.arg)
        case Reduction(op, axes, fused):
            return op.name + (f" over {list(axes)}" if axes else "") + (", fused" if fused else "")
    return repr(argument)
