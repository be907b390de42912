"""Lazy tensors that follow the Array API. `uop` exposes every name here.

They are imported when the first is used, so that loading the plugin costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from uop.catalog import NAMES, TENSOR

if TYPE_CHECKING:
    from uop_tensor.names import *  # noqa: F403
else:
    __all__ = [name for name, package in NAMES.items() if package is TENSOR]

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module("uop_tensor.names"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
