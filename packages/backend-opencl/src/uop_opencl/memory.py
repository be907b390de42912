"""Bytes on an OpenCL device: a part of a pooled buffer."""

from __future__ import annotations

import pyopencl as cl

from uop.runtime.device import Memory, check_part
from uop_codegen.gpu.host.pool import Lease


class OpenClMemory(Memory):
    __slots__ = ("buffer", "lease", "nbytes", "offset")

    def __init__(self, lease: Lease[cl.Buffer], offset: int, nbytes: int) -> None:
        self.lease, self.buffer, self.offset, self.nbytes = lease, lease.block, offset, nbytes

    def view(self, offset: int, nbytes: int) -> OpenClMemory:
        check_part(self, offset, nbytes)
        return OpenClMemory(self.lease, self.offset + offset, nbytes)
