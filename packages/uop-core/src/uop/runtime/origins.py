"""Finds the line of the user's program that is building an op."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from types import FunctionType
from typing import TYPE_CHECKING, Any

from uop.ir.args import Origin

if TYPE_CHECKING:
    from uop.ir.node import UOp

FOLLOWERS: list[Callable[[Sequence[tuple[UOp, Sequence[UOp]]]], None]] = []
"""Tools that follow the user's lines into kernels. While there is one, a template keeps its lines.

A scheduler gives each its launches in order: the kernel, and the tensor values that it writes.
"""

TRANSLATED: ContextVar[Origin | None] = ContextVar("uop.translated", default=None)
"""For followers: the line of a function whose source is being read, and which has no frame."""


def on_behalf_of(function: FunctionType, line: int, action: Callable[..., Any], *args: Any) -> Any:
    """Call `action` with a line of a user's function as `TRANSLATED`."""
    if is_ours(function.__globals__.get("__spec__")):
        return action(*args)
    outer = TRANSLATED.get()
    try:
        TRANSLATED.set(Origin(function.__code__.co_filename, line))
        return action(*args)
    finally:
        TRANSLATED.set(outer)


def user_origin() -> Origin:
    """The nearest frame outside uop's packages, or the outermost frame if there is none."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_ours(frame.f_globals.get("__spec__")):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def is_ours(module: ModuleSpec | None) -> bool:
    """By package, since a user's script may well be called `uop_demo.py`."""
    top = ((module and module.parent) or "").partition(".")[0]
    return top == "uop" or top.startswith("uop_")
