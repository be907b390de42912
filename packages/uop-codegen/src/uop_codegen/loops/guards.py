"""Moves the assertions that guard an access from its position to its version.

The access still waits for the same assertions, and its position becomes plain arithmetic, which
the other passes can read.
"""

from __future__ import annotations

from uop.ir import Group, Ops, UOp, transform
from uop.ir.loops import after
from uop.plugins import PassContext
from uop_codegen.memory import ACCESSES


def move_guards(graph: UOp, _: PassContext) -> UOp:
    bare: dict[UOp, UOp] = {}
    guards: dict[UOp, dict[UOp, None]] = {}

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op in ACCESSES and node.src[1] in guards:
            version = after(src[0], *guards[node.src[1]])
            return node.replace(src=(version, bare[node.src[1]], *src[2:]))
        if node.op is Ops.ASSERT and node.src[1] in guards:
            return node.replace(src=(src[0], bare[node.src[1]]))  # The chain orders assertions.
        if node.op is Ops.AFTER and not node.dtype.is_memory:
            bare[node] = bare.get(node.src[0], src[0])
            guards[node] = guards.get(node.src[0], {}) | dict.fromkeys(src[1:])
        elif node.op in Group.ELEMENTWISE and not guards.keys().isdisjoint(node.src):
            pairs = zip(node.src, src, strict=True)
            bare[node] = node.replace(src=[bare.get(old, new) for old, new in pairs])
            guards[node] = {guard: None for x in node.src for guard in guards.get(x, ())}
        return None

    return transform(graph, rebuild)
