"""What `debug=2` prints: each op's ranges, and why a value was staged."""

from __future__ import annotations

from uop.ir import Dim, UOp, render, substitute
from uop.ir.loops import TRUE, with_id
from uop_schedule.nests import Access, Fusion


def describe(fusion: Fusion) -> str:
    kernels = {nest: number for number, nest in enumerate(reversed(fusion.nests))}

    short: dict[UOp, UOp] = {}

    def text(index: UOp) -> str:
        for scope in sorted(index.scopes.difference(short), key=lambda scope: scope.arg.id):
            short[scope] = with_id(scope, len(short))
        return render(substitute(index, short))

    def place(access: Access) -> str:
        gate = "" if access.gate is TRUE else f" if {text(access.gate)}"
        return f"nest {kernels[access.nest]} [{', '.join(map(text, access.at))}]{gate}"

    lines = []
    for node in fusion.nodes:
        accesses = fusion.evaluations.get(node) or fusion.accesses.get(node)
        if not accesses:
            continue
        shape = ", ".join(map(_size, node.shape))
        lines.append(
            f"{node.op.name:<10} {node.dtype} ({shape}): {'; '.join(map(place, accesses))}"
        )
        if node in fusion.reasons:
            where = f"over axes {fusion.local[node].axes}" if node in fusion.local else "in memory"
            lines.append(f"{'':<10} staged {where}: {fusion.reasons[node]}")
    return "\n".join(lines)


def _size(size: Dim) -> str:
    return render(size) if isinstance(size, UOp) else str(size)
