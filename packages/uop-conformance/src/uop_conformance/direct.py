"""Talks to a device through its protocol, with no tensor, scheduler or plan in between."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import uop
from uop.ir import Signature, Stage, UOp, loops
from uop.plugins import PassContext
from uop.runtime.device import Binary, Device, Memory
from uop.runtime.planning.lowering import lower


def upload(device: Device, array: NDArray[Any]) -> Memory:
    memory = device.allocate(array.nbytes)
    device.queue.write(memory, array.reshape(-1).view(np.uint8))
    return memory


def download(device: Device, memory: Memory, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    array = np.empty(memory.nbytes, np.uint8)
    device.queue.read(array, memory)
    return array.view(dtype)


def compile_kernel(device: Device, signature: Signature, results: Sequence[UOp]) -> Binary:
    """`results` are the last versions of the buffers that a loop-level kernel writes."""
    options = uop.current_options()
    context = PassContext(device.describe(options), options)
    kernel = loops.renumber(UOp.sink(*results, arg=signature))
    if context.device.accepts is Stage.LOOPS:
        kernel = lower(kernel, context)
    return device.compile(kernel, options)


def fill(target: UOp, count: int, element: Callable[[UOp], UOp]) -> UOp:
    """The version of `target` that holds `element(i)` at each position below `count`."""
    i = loops.new_range(count)
    return loops.loop(i, [target], lambda version: [loops.store(version, i, element(i))])[0]
