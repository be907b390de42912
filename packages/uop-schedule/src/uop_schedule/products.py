"""Decides which products are added without being rounded first.

It is decided on the tensor graph, before anything is recomputed, so that one value never has two
roundings. Only a product whose one use is a sum qualifies. A product with one use in an elementwise
add does not, since a lazy tensor may be used again after this graph has run.
"""

from __future__ import annotations

from uop.ir import Math, Ops, UOp, transform
from uop.ir.node import users_of
from uop.plugins import PassContext


def fuse_products(graph: UOp, _: PassContext) -> UOp:
    users = users_of(graph.toposort())

    def mark(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is not Ops.REDUCE or node.arg.op is not Ops.ADD or not node.dtype.is_float:
            return None
        product = node.src[0]
        if product.op is not Ops.MUL or product.arg is Math.STRICT or len(users[product]) > 1:
            return None
        return node.replace(src=src, arg=node.arg._replace(fused=True))

    return transform(graph, mark)
