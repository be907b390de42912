"""What a frontend calls to have graphs computed."""

from __future__ import annotations

from collections.abc import Sequence

from uop.dtypes import DType
from uop.ir.node import Dim, UOp
from uop.runtime.running.buffers import new_buffer
from uop.runtime.running.faults import raise_unreported
from uop.runtime.running.plan import DEVICES_IN_USE
from uop.runtime.running.realization import realize

__all__ = ["placeholder", "realize", "synchronize"]


def placeholder(dtype: DType, shape: Sequence[Dim], device: str) -> UOp:
    """A buffer with no memory, which stands for an argument of a function that is traced."""
    return new_buffer(None, dtype, shape, device)


def synchronize() -> None:
    """Wait for all work on every device, and raise a fault that no read has raised yet."""
    for device in list(DEVICES_IN_USE.values()):
        device.queue.record().wait()
    raise_unreported()
