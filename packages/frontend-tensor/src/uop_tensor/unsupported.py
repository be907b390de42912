"""Other libraries' functions and keywords that uop lacks. Using one says what to use instead."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NoReturn

from uop.errors import UnsupportedError

_SPELLINGS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims"}


def refuse_keywords(keywords: Mapping[str, object], name: str) -> None:
    """Keywords that a function does not have. For PyTorch's, the error gives our spelling."""
    for keyword, value in keywords.items():
        if value is None and keyword in ("out", "dtype"):
            continue  # `numpy.sum(x)` calls the method with these.
        hint = f" Use {_SPELLINGS[keyword]}={value!r}." if keyword in _SPELLINGS else ""
        raise TypeError(f"{name} has no argument {keyword!r}.{hint}")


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
