"""Follows a layout for one call, and yields the launches that a backend is to enqueue."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from uop.dtypes import DType, Scalar
from uop.runtime.device import Device, Memory
from uop_codegen.gpu.host.layout import Assign, Choose, Fetch, Layout, Repeat, Run, Step, Stop


class Launch(NamedTuple):
    entry: str
    groups: int
    """At least 1, and within the grid's limit."""
    threads: int
    buffers: Sequence[Any]
    """The device's own `Memory`, scratch included."""
    scalars: Sequence[np.generic]
    """An `index` is an int64, a bool a uint8, and a half the uint16 of its bits."""


def bind(layout: Layout, scalars: Sequence[int]) -> dict[str, Scalar]:
    """The variables' values, from bits as `Queue.submit` gets them."""
    return {
        variable.arg.name: _from_bits(bits, variable.dtype)
        for variable, bits in zip(layout.scalars, scalars, strict=True)
        if variable is not None
    }


def follow(
    layout: Layout, buffers: Sequence[Any], variables: dict[str, Scalar], device: Device
) -> Iterator[Launch]:
    """`buffers` ends with the scratch. Enqueue each launch before asking for the next."""
    stack: list[Iterator[Step]] = [iter(layout.steps)]
    while stack:
        step = next(stack[-1], None)
        if isinstance(step, Run):
            if (groups := step.evaluate(variables)[0]) > 0:
                scalars = [_argument(variables[x.arg.name], x.dtype) for x in step.scalars]
                used = [buffers[slot] for slot in step.buffers]
                yield Launch(step.entry, groups, step.threads, used, scalars)
        elif step is None:
            stack.pop()
        elif isinstance(step, Assign):
            names = [variable.arg.name for variable in step.variables]
            variables.update(zip(names, step.evaluate(variables), strict=True))
        elif isinstance(step, Choose):
            stack.append(iter(step.yes if step.evaluate(variables)[0] else step.no))
        elif isinstance(step, Repeat):
            stack.append(_trips(step, variables))
        elif isinstance(step, Fetch):
            dtype = step.variable.dtype.numpy
            value = _read(device, buffers[step.slot], dtype, step.position)
            variables[step.variable.arg.name] = value
        elif isinstance(step, Stop) and _read(device, buffers[step.slot], np.dtype(np.int32), 0):
            return


def _trips(loop: Repeat, variables: dict[str, Scalar]) -> Iterator[Step]:
    while loop.evaluate(variables)[0]:
        yield from loop.body


def _read(device: Device, memory: Memory, dtype: np.dtype[Any], position: int) -> Scalar:
    array = np.empty(position + 1, dtype)
    device.queue.read(array.view(np.uint8), memory.view(0, array.nbytes))
    value: Scalar = array[position].item()
    return value


def _from_bits(bits: int, dtype: DType) -> Scalar:
    if dtype.is_integer:
        return bits - (1 << dtype.bits) if bits > dtype.max else bits
    value: Scalar = np.array(bits, f"u{dtype.itemsize}").view(dtype.numpy).item()
    return value


def _argument(value: Scalar, dtype: DType) -> np.generic:
    scalar: np.generic = dtype.numpy.type(value)
    return scalar.view(f"u{dtype.itemsize}") if dtype.is_half or dtype.is_bool else scalar
