"""Standard names that uop does not implement. Each exists, so that a call can say so."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from uop.errors import UnsupportedError


def refusing(module: str, names: str, reason: str) -> Callable[[str], Callable[..., NoReturn]]:
    """The `__getattr__` of a module whose functions of these names are missing."""

    def find(name: str) -> Callable[..., NoReturn]:
        if name not in names.split():
            raise AttributeError(f"module 'uop.{module}' has no attribute {name!r}")

        def refuse(*arguments: object, **keywords: object) -> NoReturn:
            raise UnsupportedError(
                f"{module}.{name} is not supported: {reason}. "
                f"Use numpy.{module}.{name} on x.numpy()."
            )

        return refuse

    return find
