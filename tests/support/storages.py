"""Storages and graphs for tests of the runtime, built without a frontend."""

import numpy as np

from uop.ir import Ops, UOp, tensors
from uop.ir.tensors import unshaped
from uop.runtime.storage import Storage

DEVICES = ("interp", "cpu")


def stored(values, device, dtype=np.float32):
    return Storage.from_array(np.array(values, dtype), device)


def address(storage):
    """Where a storage's data is. No reference to its node or its memory is kept."""
    return unshaped(storage.realized()).payload.filled().host_array().ctypes.data


def written(x, start, value):
    """A 1-D version with `value`, a tensor or a number, from `start` on."""
    if not isinstance(value, UOp):
        value = tensors.expand(UOp.const(value, x.dtype), (1,))
    return tensors.assign(x, tensors.shrink(tensors.positions_of(x), [start], value.shape), value)


def total(x):
    return tensors.reduce(x, Ops.ADD, range(len(x.shape)))
