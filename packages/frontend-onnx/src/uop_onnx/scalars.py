"""Known inputs that the standard calls scalars, and that models also give with the shape (1,)."""

from __future__ import annotations

from typing import Any

from uop.errors import ShapeError


def scalar(known: Any) -> Any:
    while isinstance(known, list):
        if len(known) != 1:
            raise ShapeError(f"an input that is one number has {len(known)}")
        (known,) = known
    return known
