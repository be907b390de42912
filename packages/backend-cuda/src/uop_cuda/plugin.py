"""Registers the device `cuda`."""

from collections.abc import Callable, Mapping
from typing import Any

from uop.plugins import hookimpl, lazy

HOOKS_VERSION = 1


@hookimpl
def uop_devices() -> Mapping[str, Callable[[int], Any]]:
    return {"cuda": lazy("uop_cuda.driver:open_device")}
