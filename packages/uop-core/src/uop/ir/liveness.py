"""Finds what a loop-level graph needs, down to single slots of its loops and branches.

With a dead slot goes all that only it used: empty branches and loops, and locals that are never
read. The slots that are left keep their order. The time is linear in the graph.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from uop.ir.loops import Branch, Loop, after
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops


def remove_unused(root: UOp) -> UOp:
    """The graph without the carries and the results of branches that nothing needs."""
    nodes = root.toposort()
    liveness = Liveness(nodes)
    liveness.reach([root])
    return liveness.pruned()[root]


class _Parts(NamedTuple):
    """The sources of a loop or a branch."""

    head: tuple[UOp, ...]
    """Needed whichever slots are."""
    slots: list[tuple[UOp, UOp]]
    """A carry and its update, or the value of each side."""

    @staticmethod
    def of(control: UOp) -> _Parts:
        if control.op is Ops.IF:
            branch = Branch.of(control)
            head = branch.condition, branch.yes_scope, branch.no_scope
            return _Parts(head, list(zip(branch.yes, branch.no, strict=True)))
        loop = Loop.of(control)
        return _Parts(
            (loop.scope, loop.running), list(zip(loop.carries, loop.updates, strict=True))
        )


class Liveness:
    """What is needed of `nodes`, which are in topological order. At first, nothing is."""

    def __init__(self, nodes: Sequence[UOp]) -> None:
        self.live: set[UOp] = set()
        self._nodes = nodes
        self._parts = {node: _Parts.of(node) for node in nodes if node.op in Group.CONTROL}
        self._live_slots: dict[UOp, set[int]] = {control: set() for control in self._parts}
        self._places = {
            node: (node.src[0], node.arg)
            for node in nodes
            if node.op is Ops.RESULT and node.src[0] in self._parts
        }
        """The loop or branch of each carry and result, and its slot there."""
        for control, parts in self._parts.items():
            if control.op in Group.LOOP:
                for slot, (carry, _) in enumerate(parts.slots):
                    self._places[carry] = control, slot

    def reach(self, roots: Iterable[UOp]) -> None:
        """Mark `roots` as needed, with all that they need."""
        pending = list(roots)
        while pending:
            node = pending.pop()
            if node in self.live:
                continue
            self.live.add(node)
            pending += self._parts[node].head if node in self._parts else node.src
            if node in self._places:
                control, slot = self._places[node]
                self._live_slots[control].add(slot)
                pending += self._parts[control].slots[slot]

    def pruned(self, arguments: Mapping[UOp, object] | None = None) -> dict[UOp, UOp]:
        """Each live node, rebuilt with no dead slot, and with any new argument that it is given."""
        arguments = arguments or {}
        numbers = {
            control: {slot: number for number, slot in enumerate(sorted(slots))}
            for control, slots in self._live_slots.items()
        }
        new: dict[UOp, UOp] = {}
        for node in filter(self.live.__contains__, self._nodes):
            sources, arg = node.src, arguments.get(node, node.arg)
            if node in self._parts:
                head, slots = self._parts[node]
                sources = (*head, *[slots[slot][side] for side in (0, 1) for slot in numbers[node]])
            elif node in self._places:
                control, slot = self._places[node]
                arg = numbers[control][slot]
            src = tuple([new[source] for source in sources])
            if node.op is Ops.CARRY and node not in self._places:
                # No loop lists it, so nothing updates it.
                scope, initial = src
                new[node] = after(initial, scope)
            elif src == node.src and arg is node.arg:
                new[node] = node
            else:
                new[node] = node.replace(src=src, arg=arg)
        return new
