"""A scalar argument of a `CALL` may depend on data. The host must then read it before the launch.

Such a scalar becomes a `COPY` to `HOST`, so that the planner cuts the graph there.
"""

from __future__ import annotations

from collections.abc import Sequence

from uop.ir.args import Transfer
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.rewrite import transform

HOST = ""
"""No device has this name."""


def with_host_scalars(outputs: Sequence[UOp], devices: Sequence[str]) -> Sequence[UOp]:
    graph = UOp.sink(*outputs)
    nodes = graph.toposort()[:-1]
    if not any(node.op is Ops.CALL for node in nodes):
        return outputs
    known: set[UOp] = set()
    for node in nodes:
        if node.op in (Ops.CONST, Ops.VARIABLE, Ops.BIND) or (
            node.op in Group.ELEMENTWISE and known.issuperset(node.src)
        ):
            known.add(node)
    places = dict(zip(outputs, devices, strict=True))
    for node in reversed(nodes):
        place = node.arg.source if node.op is Ops.COPY else places[node]
        places.update(dict.fromkeys(node.src, place))

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is not Ops.CALL:
            return None
        count, transfer = node.arg.kernel.arg.buffers, Transfer(places[node], HOST)
        scalars = [x if x in known else UOp(Ops.COPY, x.dtype, (x,), transfer) for x in src[count:]]
        return node.replace(src=(*src[:count], *scalars))

    return transform(graph, rebuild).src
