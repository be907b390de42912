"""Whether a range can be split with no short last trip, which would need masks and more code."""

from __future__ import annotations

from uop.ir import Ops, UOp, loops, simplify, substitute
from uop_codegen.memory import is_multiple


def possible_sizes(axis: UOp) -> set[UOp]:
    """Those of a range that splits have made. It is short only on last trips of outer ranges."""
    found, pending = set(), {axis.src[0]}
    while pending:
        size = pending.pop()
        outer = next((r for r in size.scopes if not r.src[0].scopes), None)
        if outer is None:
            found.add(size)
            continue
        ends = (UOp.const(0), outer.src[0] - 1)
        pending |= {simplify(substitute(size, {outer: end})) for end in ends}
    return found


def divides(factor: int, axis: UOp) -> bool:
    def divides_size(size: UOp) -> bool:
        if size.op is Ops.CONST:
            return bool(size.value % factor == 0)
        return factor.bit_count() == 1 and is_multiple(size, factor)

    return all(map(divides_size, possible_sizes(axis)))


def may_overlap(kernel: UOp, axis: UOp, factor: int) -> bool:
    """Whether a range has `factor` points, and running one twice would write the same again."""
    nodes = kernel.toposort()
    binders = [node for node in nodes if axis in node.closes]
    if any(node.op is not Ops.STAGE or node.arg is not None for node in binders):
        return False
    memories = loops.memories_of(nodes)
    written = {memories[node] for node in binders if node.src[0].op is not Ops.ALLOC}
    if any(node.op is Ops.INDEX and memories[node.src[0]] in written for node in nodes):
        return False
    return all(size.bounds.low >= factor for size in possible_sizes(axis))
