"""The steps of a schedule that only a grid needs. Like the others, each is plain data."""

from __future__ import annotations

from dataclasses import dataclass

from uop.errors import CompileError
from uop.ir import AxisKind, Ops, UOp, loops, transform
from uop_codegen.schedule.steps import find_range, new_range


@dataclass(frozen=True)
class Interleave:
    """`axis` becomes `trip * threads + thread`, so that neighbours go to neighbouring threads.

    The thread takes the id `axis`, and its place. A reduction is finished in each thread first.
    """

    axis: int
    threads: int
    trip: int

    def apply(self, kernel: UOp) -> UOp:
        whole = find_range(kernel, self.axis)
        if whole.arg.kind is AxisKind.ORDERED:
            raise CompileError(f"range {self.axis} must run in order, so threads cannot share it")
        size = whole.src[0]
        thread = new_range(self.axis, size.minimum(self.threads), AxisKind.THREAD)
        position, trips = thread, []
        if size.bounds.high > self.threads:
            count = (size - thread + (self.threads - 1)) // self.threads
            trips = [new_range(self.trip, count, AxisKind.FREE)]
            position = trips[0] * self.threads + thread

        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            if whole not in node.closes:
                return position if node is whole else None
            at = len(src) - len(node.closes) + node.closes.index(whole)
            inside = (*trips, *src[at + 1 :])
            if node.op is Ops.STAGE or not inside:
                return node.replace(src=(*src[:at], thread, *inside))
            own = node.replace(src=(src[0], *inside))
            return node.replace(src=(own, *src[1:at], thread), arg=node.arg._replace(fused=False))

        return transform(kernel, visit)


@dataclass(frozen=True)
class Enclose:
    """One group, with the range `group`, runs a nest that is too small to share among several.

    With no `axis`, it runs the results that have no ranges, and the reductions that they read.
    """

    axis: int | None
    group: int

    def apply(self, kernel: UOp) -> UOp:
        group = new_range(self.group, UOp.const(1), AxisKind.GROUP)

        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            first = node.closes[0].arg.id if node.closes else None
            if node.op is Ops.STAGE and first == self.axis:
                return node.replace(src=(*src[:3], group, *src[3:]))
            if node.op is Ops.REDUCE and node in held:
                return node.replace(src=(loops.after(src[0], group), *src[1:]))
            return None

        # What a stage reads has run in an earlier phase, and stays there.
        values = UOp.sink(*[x for result in kernel.src for x in result.src[1:3]])
        reached = values.toposort(lambda node: node.op is not Ops.STAGE)
        earlier = UOp.sink(*[x.src[0] for x in reached if x.op is Ops.INDEX]).toposort()
        held = {x for x in reached if not x.scopes} - set(earlier) if self.axis is None else set()
        return transform(kernel, visit)
