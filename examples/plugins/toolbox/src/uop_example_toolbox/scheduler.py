"""A scheduler that writes every reduction to memory, and leaves the rest to `fuse`."""

from uop.ir import Ops, UOp, transform
from uop.plugins import PassContext
from uop.plugins.registry import get_scheduler
from uop.runtime.schedule import Request, Schedule


def stored_reductions(request: Request, context: PassContext) -> Schedule:
    def store(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is not Ops.REDUCE:
            return None
        return UOp(Ops.CONTIGUOUS, node.dtype, (node.replace(src=src),))

    return get_scheduler("fuse")(request._replace(graph=transform(request.graph, store)), context)
