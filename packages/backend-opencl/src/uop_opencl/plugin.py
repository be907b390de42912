"""Registers the device `opencl`."""

from collections.abc import Callable, Mapping
from typing import Any

from uop.plugins import hookimpl, lazy

HOOKS_VERSION = 1


@hookimpl
def uop_devices() -> Mapping[str, Callable[[int], Any]]:
    return {"opencl": lazy("uop_opencl.device:OpenClDevice")}
