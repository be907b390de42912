"""Neural networks: the public spelling of `uop_tensor.nn`.

Classes are imported when the first is used, so that `uop.nn.functional` loads without them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from uop.nn import functional as functional

if TYPE_CHECKING:
    from uop.nn import init as init
    from uop.nn import utils as utils
    from uop_tensor.nn.names import *  # noqa: F403
else:
    _SUBMODULES = ("functional", "init", "utils")

    def __dir__() -> list[str]:
        return sorted([*_SUBMODULES, *import_module("uop_tensor.nn.names").__all__])

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name in _SUBMODULES:
            return import_module(f"uop.nn.{name}")
        if name.startswith("_") or name not in __dir__():
            raise AttributeError(f"module 'uop.nn' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module("uop_tensor.nn.names"), name)
        return value
