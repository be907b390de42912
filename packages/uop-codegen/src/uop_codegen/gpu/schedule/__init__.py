"""The schedule of a tensor kernel on a grid of work-groups. `docs/gpu.md` describes it."""

from uop_codegen.gpu.schedule.choose import finish, map_tasks, map_threads

__all__ = ["finish", "map_tasks", "map_threads"]
