"""Which nodes of a body differ between iterations that run in lockstep.

The answer errs only towards "differs". All that is the same in every iteration is computed once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from uop.ir.loops import Branch, Loop
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop_codegen.region import Region

_Edge = tuple[Hashable, Hashable]


class _Partial(NamedTuple):
    """Stands for the fact that only some of the iterations may be inside a scope."""

    scope: UOp


def find_varying(body: Region, *, copies_control: bool) -> set[UOp]:
    """The nodes that differ between iterations.

    A version differs if each iteration needs memory of its own. A `FOR`, a `WHILE` or an `IF`
    differs if the iterations diverge there. With `copies_control`, each iteration gets its own copy
    of such control flow, so all that is inside differs too.
    """
    effects: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
    for node in body.nodes:
        if node.op in Group.ELEMENTWISE or node.op is Ops.LOAD:
            for source in node.src:
                effects[source].append(node)
        else:
            for cause, effect in _edges(body, node, copies_control):
                effects[cause].append(effect)
    found: set[Hashable] = {body.range}
    pending: list[Hashable] = [body.range]
    while pending:
        for effect in effects.get(pending.pop(), ()):
            if effect not in found:
                found.add(effect)
                pending.append(effect)
    return {node for node in found if isinstance(node, UOp)}


def _edges(body: Region, node: UOp, copies_control: bool) -> Iterator[_Edge]:
    """Pairs of a cause and an effect: if the first differs, so does the second."""
    op = node.op
    if op in Group.CONTROL:
        yield from _control_edges(body, node, copies_control)
    elif op is Ops.RANGE:
        yield node.src[0], body.closer[node]
    elif op is Ops.STORE or op is Ops.ATOMIC:
        yield node.src[0], node
        if body.owns(node.src[0]):
            always = [body.range] if op is Ops.ATOMIC else []
            for cause in (*node.src[1:], _Partial(body.home[node]), *always):
                yield cause, body.memory(node.src[0])
    elif op is Ops.ASSERT:
        return  # All iterations share the status.
    elif op is Ops.RESULT:
        yield from _result_edges(node, copies_control)
    elif op is Ops.AFTER or op is Ops.ALLOC:
        # Naming the range says where the node may be, and nothing about what it holds.
        yield node.src[0], node
        yield from ((scope, node) for scope in node.src[1:] if scope is not body.range)
    else:
        yield from ((source, node) for source in node.src)
    if node.dtype.is_memory and op is not Ops.AFTER:
        yield node, body.memory(node)


def _control_edges(body: Region, node: UOp, copies_control: bool) -> Iterator[_Edge]:
    around = _Partial(body.home[node])
    for scope in node.closes:
        yield node, _Partial(scope)
        yield around, _Partial(scope)
        if copies_control:
            yield around, node
            yield node, scope
    if node.op is Ops.IF:
        yield node.src[0], node
        return
    loop = Loop.of(node)
    yield loop.running, node
    for carry, update in zip(loop.carries, loop.updates, strict=True):
        yield update, carry
        # Lanes that are still in a loop have all made the same trips, so a counter is shared.
        if carry is loop.running or (copies_control and not carry.dtype.is_memory):
            yield node, carry


def _result_edges(node: UOp, copies_control: bool) -> Iterator[_Edge]:
    maker = node.src[0]
    if maker.op is Ops.ATOMIC or copies_control or not node.dtype.is_memory:
        yield maker, node
    if maker.op is Ops.IF:
        branch = Branch.of(maker)
        yield branch.yes[node.arg], node
        yield branch.no[node.arg], node
    elif maker.op in Group.LOOP:
        yield Loop.of(maker).carries[node.arg], node
