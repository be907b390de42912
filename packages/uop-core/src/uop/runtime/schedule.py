"""What a scheduler is asked, and what it answers.

A slot is a number that stands for a buffer. Sizes and scalars are expressions of the graph's
variables.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from uop.ir.node import UOp
from uop.plugins.passes import PassContext

__all__ = ["KernelCall", "Request", "Schedule", "Scheduler"]


class Request(NamedTuple):
    graph: UOp
    """A `SINK` of tensors on one device, with no `BIND`, `CHECK` or `COPY`.

    Each `BUFFER`'s number is its slot.
    """
    writable: frozenset[int]
    """Inputs that the program may overwrite, if it updates them."""
    first_free_slot: int


class KernelCall(NamedTuple):
    kernel: UOp
    """A `SINK` with a `Signature`, renumbered, so that equal kernels are one node."""
    buffers: tuple[int, ...]
    scalars: tuple[UOp, ...]
    flops: UOp
    bytes_moved: UOp


class Schedule(NamedTuple):
    calls: tuple[KernelCall, ...]
    outputs: tuple[int, ...]
    """The slot of each tensor of the graph, in row-major order. Slots may repeat."""
    overwritten: frozenset[int]
    """The inputs that the calls write. Each of them is an output's slot, or is left as garbage."""
    new_slots: Mapping[int, UOp]
    """The bytes of each slot that is not an input. Those that are not outputs are temporary."""


Scheduler = Callable[[Request, PassContext], Schedule]
