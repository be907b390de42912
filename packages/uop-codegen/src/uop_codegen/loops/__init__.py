"""Passes that make a user's loops fast: on threads, in lanes, and with few checks or atomics.

Each is right by itself, and leaves a loop that it cannot handle as it is. A kernel that the tensor
scheduler built has its threads and lanes already, so it passes them all without importing any.
"""

from __future__ import annotations

from collections.abc import Callable

from uop.ir import Ops, UOp
from uop.plugins import PassContext, lazy

SCHEDULED = "scheduled"
"""The tag of a kernel that came through the kernel level."""


def mark_scheduled(kernel: UOp, _: PassContext) -> UOp:
    return kernel.replace(tag=SCHEDULED)


def _pass(path: str, applies: Callable[[UOp], bool]) -> Callable[[UOp, PassContext], UOp]:
    run = lazy(f"{__name__}.{path}")
    return lambda graph, context: run(graph, context) if applies(graph) else graph


def _has_call(graph: UOp) -> bool:
    return any(node.op is Ops.CALL for node in graph.toposort())


def _is_users(kernel: UOp) -> bool:
    return bool(kernel.tag != SCHEDULED)


raise_kernels = _pass("raising:raise_kernels", _has_call)
move_guards = _pass("guards:move_guards", _is_users)
lift_loads = _pass("invariants:lift_loads", _is_users)
resolve_atomics = _pass("atomics:resolve_atomics", _is_users)
choose_lanes = _pass("choice:choose_lanes", _is_users)
split_tasks = _pass("tasks:split_tasks", _is_users)
block_loop_sums = _pass("reductions:block_loop_sums", _is_users)
hoist_checks = _pass("checks:hoist_checks", _is_users)
split_lanes = _pass("strips:split_lanes", _is_users)
unroll_short_loops = _pass("short:unroll_short_loops", _is_users)
cheapen_checks = _pass("checks:cheapen_checks", _is_users)
