"""Removes the carries of loops and the results of branches that nothing needs.

With them go all that only they used: empty branches and loops, and locals that are never read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from uop.ir import Group, Ops, UOp
from uop.ir.loops import Branch, Loop


def remove_unused(kernel: UOp) -> UOp:
    nodes = kernel.toposort()
    closers = {node.src[0]: node for node in nodes if node.op in Group.LOOP}
    live, slots = _find_live(kernel, closers)
    numbers = {
        control: {slot: number for number, slot in enumerate(sorted(used))}
        for control, used in slots.items()
    }
    new: dict[UOp, UOp] = {}
    for node in nodes:
        if node not in live:
            continue
        sources, arg = node.src, node.arg
        if node.op in Group.CONTROL:
            head, first, second = _parts(node)
            kept = numbers[node]
            sources = (*head, *[first[slot] for slot in kept], *[second[slot] for slot in kept])
        elif (control := _control_of(node, closers)) is not None:
            arg = numbers[control][arg]
        src = tuple([new[source] for source in sources])
        new[node] = node if src == node.src and arg is node.arg else node.replace(src=src, arg=arg)
    return new[kernel]


def _parts(control: UOp) -> tuple[Sequence[UOp], Sequence[UOp], Sequence[UOp]]:
    """The sources that are always needed, and the two lists that have a source for each slot."""
    if control.op is Ops.IF:
        branch = Branch.of(control)
        return control.src[:3], branch.yes, branch.no
    loop = Loop.of(control)
    return control.src[:2], loop.carries, loop.updates


def _control_of(node: UOp, closers: dict[UOp, UOp]) -> UOp | None:
    """The loop or branch that has this node as one of its slots."""
    if node.op is Ops.CARRY:
        return closers[node.src[0]]
    return node.src[0] if node.op is Ops.RESULT and node.src[0].op in Group.CONTROL else None


def _find_live(kernel: UOp, closers: dict[UOp, UOp]) -> tuple[set[UOp], dict[UOp, set[int]]]:
    """The nodes that the results need, and the slots that they need of each control node."""
    live: set[UOp] = set()
    slots: dict[UOp, set[int]] = defaultdict(set)
    parts: dict[UOp, tuple[Sequence[UOp], ...]] = {}
    stack = [kernel]
    while stack:
        node = stack.pop()
        if node in live:
            continue
        live.add(node)
        if node.op in Group.CONTROL:
            parts[node] = _parts(node)
            stack += parts[node][0]
            continue
        stack += node.src
        if (control := _control_of(node, closers)) is not None:
            if control not in parts:
                parts[control] = _parts(control)
            slots[control].add(node.arg)
            stack += [yielded[node.arg] for yielded in parts[control][1:]]
    return live, slots
