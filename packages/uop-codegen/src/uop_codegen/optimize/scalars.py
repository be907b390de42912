"""The algebra, applied to arithmetic alone, and the addresses that it makes comparable.

Loads, carries and results are opaque here, so nothing in this file moves an access or renames a
scope. All that is cached follows from a node's structure, and holds wherever the node is used.
"""

from __future__ import annotations

from collections.abc import Mapping

from uop.ir import Group, Ops, UOp, graph_rewrite
from uop.ir.algebra import RULES


class Scalars:
    def __init__(self) -> None:
        self._simplified: dict[UOp, UOp] = {}
        self._accepted: dict[UOp, UOp] = {}
        self._proposals: dict[UOp, UOp] = {}
        self._addresses: dict[UOp, UOp] = {}

    def simplify(self, root: UOp) -> UOp:
        """The canonical form."""
        return simplify_arithmetic(root, self._simplified)

    def propose(self, root: UOp) -> UOp:
        """A simpler form, in which the operands that were accepted stay as they are."""
        if root not in self._proposals:
            self._proposals[root] = simplify_arithmetic(root, self._accepted)
        return self._proposals[root]

    def accept(self, value: UOp) -> None:
        self._accepted[value] = value

    def address(self, position: UOp) -> UOp:
        """A position in canonical form, without the checks that it waits for."""
        return self._without_checks(position, self._addresses, {})

    def future_address(self, position: UOp, replaced: Mapping[UOp, UOp]) -> UOp:
        """The address that a position will have, given the nodes that are replaced so far."""
        return self._without_checks(position, {}, replaced)

    def _without_checks(self, root: UOp, done: dict[UOp, UOp], replaced: Mapping[UOp, UOp]) -> UOp:
        def is_open(node: UOp) -> bool:
            is_arithmetic = node.op in Group.ELEMENTWISE or node.op is Ops.AFTER
            is_value = not node.dtype.is_memory
            return is_arithmetic and is_value and node not in done and node not in replaced

        def found(node: UOp) -> UOp:
            return self.address(replaced[node]) if node in replaced else done.get(node, node)

        for node in root.toposort(is_open):
            if node.op is Ops.AFTER:
                done[node] = found(node.src[0])
            else:
                done[node] = self.simplify(node.replace(src=map(found, node.src)))
        return found(root)


def simplify_arithmetic(root: UOp, done: dict[UOp, UOp] | None = None) -> UOp:
    """Leaves the ranges, loads and loops that it reads as they are. `done` keeps the results."""
    done = {} if done is None else done
    if root.op not in Group.ELEMENTWISE:
        return root
    for node in root.toposort(lambda node: node not in done and node.op in Group.ELEMENTWISE):
        done.update({x: x for x in node.src if x.op not in Group.ELEMENTWISE})
    return graph_rewrite(root, RULES, done=done)


def may_overlap(a: UOp, b: UOp) -> bool:
    """Whether two addresses can be equal."""
    if _base(a) is _base(b):
        return a is b
    return bool(a.bounds.low <= b.bounds.high and b.bounds.low <= a.bounds.high)


def _base(address: UOp) -> UOp:
    """The address without its constant, which the canonical form adds last."""
    has_offset = address.op is Ops.ADD and address.src[1].op is Ops.CONST
    return address.src[0] if has_offset else address
