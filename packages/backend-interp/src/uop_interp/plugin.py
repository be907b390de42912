"""Registers the device `interp`."""

from collections.abc import Callable

from uop.plugins import hookimpl, lazy
from uop.runtime.device import Device

HOOKS_VERSION = 1


@hookimpl
def uop_devices() -> dict[str, Callable[[int], Device]]:
    return {"interp": lazy("uop_interp.device:InterpDevice")}
