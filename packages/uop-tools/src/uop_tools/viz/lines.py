"""The user's lines: noting them on nodes, and finding those that a launch computes.

Outside the viewer only checks have a line, since a walk up the stack for each op would be slow.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from uop.ir import Ops, UOp
from uop.ir.args import Origin
from uop.runtime.origins import TRANSLATED, is_ours

_COMPILER = ("uop.runtime.", "uop_schedule.", "uop_codegen.")
"""A node that is made under these takes its line from the node that it replaces."""
_SHARED = frozenset({Ops.CONST, Ops.VARIABLE, Ops.SINK, Ops.PARAM, Ops.BUFFER})
"""Equal ones are made on many lines, and so belong to none."""


@contextmanager
def noting_lines() -> Iterator[None]:
    """Give each node that a frontend makes, in any thread, the line that asked for it."""
    original = vars(UOp)["__new__"]
    make = UOp.__new__

    def make_with_line(*fields: Any, **named: Any) -> UOp:
        node, caller = make(*fields, **named), sys._getframe(1)
        is_copy = caller.f_code is UOp.replace.__code__  # It keeps the line of its original.
        if node.origin is None and node.op not in _SHARED and not is_copy:
            node.origin = TRANSLATED.get() or _asking_line(caller)
        return node

    UOp.__new__ = staticmethod(make_with_line)  # type: ignore[method-assign]
    try:
        yield
    finally:
        UOp.__new__ = original  # type: ignore[method-assign]


def _asking_line(frame: FrameType | None) -> Origin | None:
    while frame is not None:
        module = frame.f_globals.get("__spec__")
        if module is not None and module.name.startswith(_COMPILER):
            return None
        if not (is_ours(module) or _is_standard(frame)):
            return Origin(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def _is_standard(frame: FrameType) -> bool:
    """Python's own library, and code that was generated, stand between uop's frames."""
    module = frame.f_globals.get("__spec__")
    if module is None:
        return "__name__" not in frame.f_globals
    return module.name.partition(".")[0] in sys.stdlib_module_names


def lines_in(graph: UOp) -> set[Origin]:
    return {node.origin for node in graph.toposort() if node.origin is not None}


def lines_of_launches(written: Sequence[Sequence[UOp]]) -> Iterator[set[Origin]]:
    """Each launch computes the values that it writes, back to those that another launch wrote."""
    in_memory = {value for values in written for value in values}
    for values in written:
        nodes = list(values)
        if calls := [value.src[0] for value in values if value.op is Ops.RESULT]:
            nodes += [calls[0], *calls[0].arg.kernel.toposort()]
        else:
            operands = UOp.sink(*[source for value in values for source in value.src])
            nodes += operands.toposort(lambda node: node not in in_memory)
        yield {node.origin for node in nodes if node.origin is not None}
