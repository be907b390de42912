"""An order on nodes that follows from their structure alone.

Compiled code is cached by structure, so the order is the same in every process. It uses no hash,
and of the identities of ranges it uses only which is the smaller, never their values.
"""

from __future__ import annotations

import functools
from typing import Any

from uop.ir.args import Allocation, Axis, BufferId
from uop.ir.node import UOp
from uop.ir.ops import Ops

MAX_DESCENT = 64
"""Nodes that agree this far down are left in their order, so that deep graphs cost no more."""


def _head(node: UOp) -> tuple[Any, ...]:
    arg = node.arg
    value = arg if isinstance(arg, int | Axis | Allocation | BufferId) else repr(arg)
    return node.op, node.dtype.name, len(node.src), type(arg).__name__, value, repr(node.tag)


def _compare(a: UOp, b: UOp) -> int:
    """Nodes are interned, so the first difference lies along a single path."""
    for _ in range(MAX_DESCENT):
        if a is b:
            break
        if a.op is not b.op:
            return -1 if a.op < b.op else 1
        # Most nodes have no argument or tag, and then need no head to be seen as alike.
        is_plain = a.arg is b.arg is a.tag is b.tag is None
        is_alike = is_plain and a.dtype is b.dtype and len(a.src) == len(b.src)
        if not is_alike and (head := _head(a)) != (other := _head(b)):
            return -1 if head < other else 1
        for x, y in zip(a.src, b.src, strict=True):
            if x is not y:
                a, b = x, y
                break
        else:
            break
    return 0


_by_structure = functools.cmp_to_key(_compare)


def rank(node: UOp) -> tuple[int, Any]:
    """A key that sorts invariants first, and the rest by the last range that they depend on."""
    if node.op is Ops.RANGE:
        return node.arg.id, _by_structure(node)
    ids = [scope.arg.id if scope.op is Ops.RANGE else scope.arg for scope in node.scopes]
    return max(ids, default=-1), _by_structure(node)
