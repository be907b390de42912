"""The pipeline that lowers a kernel, read from top to bottom."""

from uop.ir import Stage
from uop.plugins import Pass, hookimpl, lazy
from uop.plugins.passes import Tuner

HOOKS_VERSION = 1


def _pass(
    name: str, stage: Stage, module: str, after: tuple[str, ...] = (), optimization: bool = False
) -> Pass:
    return Pass(name, stage, lazy(f"uop_codegen.{module}:{name}"), after, optimization=optimization)


def _for_loops(name: str, after: str) -> Pass:
    return _pass(name, Stage.LOOPS, "loops", (after,), optimization=True)


_raise_kernels = lazy("uop_codegen.loops:raise_kernels")

PASSES = (
    Pass("raise_kernels", Stage.TENSOR, _raise_kernels, before="fuse_products", optimization=True),
    _pass("block_scans", Stage.TENSOR, "scans", after=("raise_kernels",), optimization=True),
    _pass("choose_schedule", Stage.KERNEL, "schedule.choose", optimization=True),
    _pass("block_sums", Stage.KERNEL, "schedule.sums", after=("choose_schedule",)),
    _pass("prefetch_packs", Stage.KERNEL, "hints", after=("block_sums",), optimization=True),
    _pass("build_loops", Stage.KERNEL, "build_loops", after=("block_sums", "prefetch_packs")),
    _pass("mark_scheduled", Stage.KERNEL, "loops", after=("build_loops",)),
    _pass("optimize", Stage.LOOPS, "optimize", optimization=True),
    _for_loops("move_guards", after="optimize"),
    _for_loops("lift_loads", after="move_guards"),
    _for_loops("resolve_atomics", after="lift_loads"),
    _for_loops("map_to_grid", after="resolve_atomics"),
    _for_loops("choose_lanes", after="map_to_grid"),
    _for_loops("split_tasks", after="choose_lanes"),
    _pass("block_loop_sums", Stage.LOOPS, "loops", after=("split_tasks",)),
    _for_loops("hoist_checks", after="block_loop_sums"),
    _for_loops("split_lanes", after="hoist_checks"),
    _for_loops("unroll_short_loops", after="split_lanes"),
    _for_loops("cheapen_checks", after="unroll_short_loops"),
    _pass("decompose", Stage.LOOPS, "decompose", after=("cheapen_checks",)),
    _pass("vectorize", Stage.LOOPS, "lanes", after=("decompose",), optimization=True),
    _pass("unroll", Stage.LOOPS, "lanes", after=("decompose", "vectorize"), optimization=True),
    _pass("shuffle_strides", Stage.LOOPS, "shuffles", after=("unroll",), optimization=True),
    _pass("skip_discarded_loops", Stage.LOOPS, "skips", ("shuffle_strides",), optimization=True),
    _pass("stream_stores", Stage.LOOPS, "hints", ("skip_discarded_loops",), optimization=True),
    _pass("prefetch", Stage.LOOPS, "hints", after=("stream_stores",), optimization=True),
    _pass("late_rewrites", Stage.LOOPS, "late", after=("decompose", "prefetch")),
)


@hookimpl
def uop_passes() -> tuple[Pass, ...]:
    return PASSES


@hookimpl
def uop_private_tuners() -> dict[str, Tuner]:
    return {"greedy": lazy("uop_codegen.tuning:tuned")}
