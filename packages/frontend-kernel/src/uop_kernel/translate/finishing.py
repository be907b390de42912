"""The last sweep: drops what loops and branches yield to nobody, and applies the math mode."""

from __future__ import annotations

from collections import defaultdict

from uop.ir import Group, Math, Ops, UOp, transform
from uop.ir.loops import Branch, Loop
from uop.ir.node import users_of

_ROUNDED = Group.ELEMENTWISE - Group.CONVERSION - Group.COMPARISON - {Ops.WHERE}


def finish(root: UOp, mode: Math | None) -> UOp:
    nodes = root.toposort()
    closers = {node.src[0]: node for node in nodes if node.op in Group.LOOP}
    live, used = _find_live(root, closers)
    slots = {
        node: {old: new for new, old in enumerate(sorted(kept))} for node, kept in used.items()
    }
    done: dict[UOp, UOp] = {}
    for node in filter(live.__contains__, nodes):
        sources, arg = node.src, node.arg
        if node.op in Group.CONTROL:
            sources = (*_head(node), *_yielded(node, sorted(used[node])))
        elif node.op is Ops.CARRY:
            arg = slots[closers[node.src[0]]][arg]
        elif node.op is Ops.RESULT and node.src[0].op in Group.CONTROL:
            arg = slots[node.src[0]][arg]
        elif node.op in _ROUNDED and node.dtype.is_float:
            arg = mode
        done[node] = node.replace(src=[done[source] for source in sources], arg=arg)
    return done[root] if mode is Math.STRICT else _fuse_products(done[root], mode)


def _fuse_products(root: UOp, mode: Math | None) -> UOp:
    """Decided here, before any pass copies a product, so that no value has two roundings."""
    users = users_of(root.toposort())

    def fuse(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op not in (Ops.ADD, Ops.SUB) or not node.dtype.is_float or node.dtype.is_half:
            return None
        for side in (1, 0):
            if node.src[side].op is Ops.MUL and len(users[node.src[side]]) == 1:
                operands = [*src[side].src, src[1 - side]]
                if node.op is Ops.SUB:
                    negated = 0 if side else 2
                    operands[negated] = UOp(Ops.NEG, node.dtype, (operands[negated],), mode)
                return UOp(Ops.MULADD, node.dtype, tuple(operands), mode)
        return None

    return transform(root, fuse)


def _head(node: UOp) -> tuple[UOp, ...]:
    return node.src[: 3 if node.op is Ops.IF else 2]


def _yielded(node: UOp, slots: list[int]) -> list[UOp]:
    *_, first, second = Branch.of(node) if node.op is Ops.IF else Loop.of(node)
    return [part[slot] for part in (first, second) for slot in slots]


def _find_live(root: UOp, closers: dict[UOp, UOp]) -> tuple[set[UOp], dict[UOp, set[int]]]:
    live: set[UOp] = set()
    used: dict[UOp, set[int]] = defaultdict(set)
    stack = [root]
    while stack:
        node = stack.pop()
        if node in live:
            continue
        live.add(node)
        stack += _head(node) if node.op in Group.CONTROL else node.src
        if node.op is Ops.CARRY or (node.op is Ops.RESULT and node.src[0].op in Group.CONTROL):
            owner = closers[node.src[0]] if node.op is Ops.CARRY else node.src[0]
            used[owner].add(node.arg)
            stack += _yielded(owner, [node.arg])
    return live, used
