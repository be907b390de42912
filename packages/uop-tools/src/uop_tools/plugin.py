"""Registers the subcommands of `uop`."""

from collections.abc import Callable

from uop.plugins import hookimpl, lazy

HOOKS_VERSION = 1


@hookimpl
def uop_commands() -> dict[str, Callable[[list[str]], int]]:
    return {
        "bench": lazy("uop_tools.bench:main"),
        "cache": lazy("uop_tools.cache:main"),
        "info": lazy("uop_tools.info:main"),
        "run": lazy("uop_tools.run:main"),
        "viz": lazy("uop_tools.viz.command:main"),
    }
