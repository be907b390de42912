"""The half of a CUDA device that compiles. It needs neither pycuda nor a driver."""

from __future__ import annotations

from collections.abc import Sequence

from uop.ir import UOp
from uop.runtime.description import Description
from uop.runtime.device import Binary
from uop.settings import Options
from uop_codegen.cstyle import render
from uop_codegen.gpu import GridDevice
from uop_cuda import nvrtc
from uop_cuda.dialect import CudaDialect
from uop_cuda.fragments import spread_over_warps
from uop_cuda.target import describe


class CudaCompiler(GridDevice):
    def __init__(self, capability: int, multiprocessors: int, l2_bytes: int) -> None:
        self.capability = capability
        self._description = describe(capability, multiprocessors, l2_bytes)

    def describe(self, options: Options) -> Description:
        return self._description

    def compile(self, kernel: UOp, options: Options) -> Binary:
        return super().compile(spread_over_warps(kernel), options)

    def render(self, kernels: Sequence[UOp], description: Description) -> str:
        return render(kernels, CudaDialect(), description)

    def build(self, name: str, source: str, options: Options) -> bytes:
        return nvrtc.build(name, source, self.capability).cubin
