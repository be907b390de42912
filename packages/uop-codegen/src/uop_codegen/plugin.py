"""The pipeline that lowers a kernel, read from top to bottom."""

from uop.ir import Stage
from uop.plugins import Pass, hookimpl, lazy

HOOKS_VERSION = 1


def _pass(
    name: str, stage: Stage, module: str, after: tuple[str, ...] = (), optimization: bool = False
) -> Pass:
    return Pass(name, stage, lazy(f"uop_codegen.{module}:{name}"), after, optimization=optimization)


PASSES = (
    _pass("choose_schedule", Stage.KERNEL, "schedule.choose", optimization=True),
    _pass("block_sums", Stage.KERNEL, "schedule.sums", after=("choose_schedule",)),
    _pass("build_loops", Stage.KERNEL, "build_loops", after=("choose_schedule", "block_sums")),
    _pass("decompose", Stage.LOOPS, "decompose"),
    _pass("vectorize", Stage.LOOPS, "lanes", after=("decompose",), optimization=True),
    _pass("unroll", Stage.LOOPS, "lanes", after=("decompose", "vectorize"), optimization=True),
    _pass("late_rewrites", Stage.LOOPS, "late", after=("decompose", "vectorize", "unroll")),
)


@hookimpl
def uop_passes() -> tuple[Pass, ...]:
    return PASSES
