"""Turns steps into kernels in canonical form, so that a repeated layer is compiled once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from uop.ir import Group, Ops, Signature, UOp, loops, substitute, tensors
from uop.ir.algebra import simplify
from uop.ir.node import as_node
from uop.ir.tensors import unshaped
from uop.plugins import PassContext
from uop.runtime.schedule import KernelCall
from uop_schedule.kernels import Memories, Step, Write

MAX_NESTS = 4


def group_launches(
    steps: Sequence[Step],
    homes: Mapping[UOp, UOp],
    outputs: Sequence[UOp],
    context: PassContext,
) -> list[list[Step]]:
    """Neighbouring steps that write outputs and are independent share a launch, if they can."""
    can_share = context.device.phases and context.options.multi_output
    launches: list[list[Step]] = []
    touched: set[UOp] = set()
    written: set[UOp] = set()
    final = set(outputs)
    was_simple = False
    for step in steps:
        writes = {homes.get(value, value) for value in step.results}
        touches = writes | {homes.get(value, value) for value in step.reads}
        is_simple = can_share and final.issuperset(step.results) and _is_pointwise(step)
        if not (
            is_simple
            and was_simple
            and len(launches[-1]) < MAX_NESTS
            and len(touched | touches) <= context.device.max_buffers
            and touches.isdisjoint(written)
            and writes.isdisjoint(touched)
        ):
            launches.append([])
            touched, written = set(), set()
        launches[-1].append(step)
        touched |= touches
        written |= writes
        was_simple = is_simple
    return launches


def _is_pointwise(step: Step) -> bool:
    nodes = UOp.sink(*[write.value for write in step.writes]).toposort()
    return step.call is None and not any(node.closes for node in nodes)


def kernel_call(steps: Sequence[Step], slots: Mapping[UOp, int], memories: Memories) -> KernelCall:
    if (call := steps[0].call) is not None:
        return _user_call(call, steps[0], slots)
    body = UOp.sink(*[_stage(write, memories) for step in steps for write in step.writes])
    nodes = body.toposort()
    variables = [node for node in nodes if node.op is Ops.VARIABLE]
    renamed = {v: v.replace(arg=v.arg._replace(name=f"s{n}")) for n, v in enumerate(variables)}
    params: dict[int, UOp] = {}
    for node in nodes:
        if node.op is Ops.PARAM:
            slot = slots[memories.values[node]]
            if slot not in params:
                params[slot] = substitute(node, renamed).replace(arg=len(params))
            renamed[node] = params[slot]
    names = tuple(renamed[variable].arg.name for variable in variables)
    signature = Signature(_name(body, nodes), len(params), names)
    kernel = loops.renumber(substitute(body, renamed).replace(arg=signature))
    return KernelCall(kernel, tuple(params), tuple(variables), _flops(nodes), _bytes_moved(nodes))


def _stage(write: Write, memories: Memories) -> UOp:
    target, position, value, ranges, combine = write
    stage = loops.stage(memories.param(target), position, value, ranges, combine)
    return stage if combine is None else stage.replace(tag=target.tag)


def _user_call(call: UOp, step: Step, slots: Mapping[UOp, int]) -> KernelCall:
    count = call.arg.kernel.arg.buffers
    results = {result.arg: result for result in step.results}
    values = [results.get(slot, unshaped(call.src[slot])) for slot in range(count)]
    size = sum(as_node(tensors.product((*v.shape, v.dtype.itemsize))) for v in values)
    buffers = tuple(slots[value] for value in values)
    kernel = loops.renumber(call.arg.kernel)
    return KernelCall(kernel, buffers, call.src[count:], UOp.const(0), simplify(as_node(size)))


def _name(body: UOp, nodes: Sequence[UOp]) -> str:
    reductions = [node for node in nodes if node.op is Ops.REDUCE]
    kind = "dot" if any(r.arg.fused for r in reductions) else "reduce" if reductions else "map"
    ranges = [*body.src[0].closes, *(reductions[-1].closes if reductions else ())]
    sizes = [str(r.src[0].arg) if r.src[0].op is Ops.CONST else "n" for r in ranges]
    return "_".join([kind, *sizes])


def _points(scopes: frozenset[UOp]) -> UOp:
    sizes = [scope.src[0] for scope in sorted(scopes, key=lambda scope: scope.arg.id)]
    return as_node(tensors.product(size.arg if size.op is Ops.CONST else size for size in sizes))


def _flops(nodes: Sequence[UOp]) -> UOp:
    counts: Counter[frozenset[UOp]] = Counter()
    for node in nodes:
        if node.dtype.is_float and node.op in Group.ELEMENTWISE:
            counts[node.scopes] += 1
        elif node.dtype.is_float and node.op in (Ops.REDUCE, Ops.SCAN):
            counts[node.src[0].scopes.union(node.src[1:])] += 1
    return simplify(as_node(sum(_points(scopes) * count for scopes, count in counts.items())))


def _bytes_moved(nodes: Sequence[UOp]) -> UOp:
    """Each buffer counts once for reading and once for writing, and at most whole."""
    touched: dict[tuple[UOp, Ops], UOp] = {}
    for node in nodes:
        if node.op in (Ops.INDEX, Ops.STAGE) and node.src[0].op is Ops.PARAM:
            key, points = (node.src[0], node.op), _points(node.src[1].scopes)
            touched[key] = touched[key] + points if key in touched else points
    sizes = [n.minimum(param.src[0]) * param.dtype.itemsize for (param, _), n in touched.items()]
    return simplify(as_node(sum(sizes)))
