"""How the scopes of a loop-level graph nest, and the `AFTER`s that hold a node inside them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from uop.ir import Group, Ops, UOp
from uop.ir.loops import after, fresh_id, id_of, with_id

Path = tuple[UOp, ...]
"""Scopes that are inside each other, outermost first."""


class ScopeTree:
    def __init__(self, nodes: Sequence[UOp]) -> None:
        """`nodes` are a whole kernel, in topological order."""
        self.paths: dict[UOp, Path] = {}
        """For each scope, the path that ends with it."""
        self.closers: dict[UOp, UOp] = {}
        for node in reversed(nodes):
            if node.op in Group.CONTROL:
                around = self.around(node)
                for scope in node.closes:
                    self.paths[scope], self.closers[scope] = (*around, scope), node

    def around(self, node: UOp) -> Path:
        """The path to the innermost scope that a node depends on."""
        return max((self.paths[scope] for scope in node.scopes), key=len, default=())


def sorted_scopes(nodes: Iterable[UOp]) -> list[UOp]:
    """All that the nodes depend on, in an order that is the same in every process."""
    return sorted(frozenset().union(*[node.scopes for node in nodes]), key=id_of)


def fresh(node: UOp, src: Sequence[UOp]) -> UOp:
    """A range, a scope or an allocation, with new sources and a new identity."""
    return with_id(node.replace(src=src), fresh_id())


def hold(node: UOp, scopes: Iterable[UOp]) -> UOp:
    """`node`, usable only inside the scopes.

    A scope that it merely depends on must be named too, since a rewrite may fold that away.
    """
    missing = [scope for scope in scopes if scope not in node.src]
    return after(node, *missing) if missing else node


def admit(node: UOp, guards: Iterable[UOp]) -> UOp:
    """A node from outside some scopes, as code inside sees it: no access may leave them."""
    return hold(node, guards) if node.dtype.is_memory else node


def unscoped(node: UOp) -> UOp:
    """The value or version behind any `AFTER` that names only scopes, and waits for no check."""
    while node.op is Ops.AFTER and all(x.op in Group.SCOPE for x in node.src[1:]):
        node = node.src[0]
    return node
