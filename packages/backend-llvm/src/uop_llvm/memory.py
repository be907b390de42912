"""Bytes in this process, as the device protocol's `Memory`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop.runtime.device import Memory


class HostMemory(Memory):
    """`nbytes` at `address`, which are valid for as long as `owner` lives."""

    __slots__ = ("address", "nbytes", "owner")

    def __init__(self, address: int, nbytes: int, owner: Any) -> None:
        self.address = address
        self.nbytes = nbytes
        self.owner = owner

    def view(self, offset: int, nbytes: int) -> HostMemory:
        if offset < 0 or nbytes < 0 or offset + nbytes > self.nbytes:
            raise ValueError(f"{nbytes} bytes at {offset} are not within {self.nbytes} bytes")
        return HostMemory(self.address + offset, nbytes, self)

    def host_array(self) -> NDArray[np.uint8]:
        # NumPy makes this object the array's base, and so keeps it alive.
        return self.owner if isinstance(self.owner, np.ndarray) else np.asarray(self)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        data = (self.address, False)
        return {"version": 3, "typestr": "|u1", "shape": (self.nbytes,), "data": data}
