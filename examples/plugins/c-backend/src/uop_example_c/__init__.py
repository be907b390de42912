"""Registers the device `c`. The rest is imported when the device is first asked for."""

from collections.abc import Callable

from uop.plugins import hookimpl, lazy
from uop.runtime.device import Device

HOOKS_VERSION = 1


@hookimpl
def uop_devices() -> dict[str, Callable[[int], Device]]:
    return {"c": lazy("uop_example_c.device:CDevice")}
