"""The last sweep: drops what loops and branches yield to nobody, and applies the math mode."""

from __future__ import annotations

from uop.ir import Group, Math, Ops, UOp, transform
from uop.ir.liveness import Liveness
from uop.ir.node import users_of

_ROUNDED = Group.ELEMENTWISE - Group.CONVERSION - Group.COMPARISON - {Ops.WHERE}


def finish(root: UOp, mode: Math | None) -> UOp:
    nodes = root.toposort()
    liveness = Liveness(nodes)
    liveness.reach([root])
    modes = {node: mode for node in nodes if node.op in _ROUNDED and node.dtype.is_float}
    root = liveness.pruned(modes)[root]
    return root if mode is Math.STRICT else _fuse_products(root, mode)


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
