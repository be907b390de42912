"""From CUDA C++ to a cubin, with no driver. The flags keep every rounding that the source has."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from uop.errors import CompileError, DeviceError
from uop_codegen.cstyle import compiler_failure

_FLAGS = (
    *("--std=c++17", "--fmad=false", "--prec-div=true", "--prec-sqrt=true", "--ftz=false"),
    "--no-cache",  # NVRTC's own cache starts the driver, and a hit has no log.
)


class Built(NamedTuple):
    cubin: bytes
    log: str
    """Has the registers, the local memory and the spills of each entry point."""


@cache
def version() -> tuple[int, int]:
    try:
        major, minor = _checked(*nvrtc.nvrtcVersion())
    except RuntimeError as error:
        raise DeviceError(
            f"cuda cannot load its compiler, NVRTC: {error}. Run: pip install nvidia-cuda-nvrtc"
        ) from error
    return major, minor


def capabilities() -> list[int]:
    """Those that this NVRTC compiles for, as 90 for `sm_90`."""
    version()
    return sorted(_checked(*nvrtc.nvrtcGetSupportedArchs())[0])


def build(name: str, source: str, capability: int) -> Built:
    built = _compile(name, source, capability)
    # ptxas may spill to fit more blocks on a multiprocessor. It is then told that one is enough.
    if re.search(r"[1-9]\d* bytes spill", built.log):
        return _compile(name, source, capability, "--ptxas-options=--minnctapersm=1")
    return built


def _compile(name: str, source: str, capability: int, *more_flags: str) -> Built:
    flags = [*_FLAGS, f"--gpu-architecture=sm_{capability}", "--ptxas-options=-v", *more_flags]
    (program,) = _checked(*nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [x.encode() for x in flags])
        log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise compiler_failure(f"NVRTC for sm_{capability}", name, source, ".cu", text)
        return Built(_output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), text)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, measure: Any, fetch: Any) -> bytes:
    data = bytearray(_checked(*measure(program))[0])
    _checked(*fetch(program, data))
    return bytes(data)


def _checked(status: Any, *results: Any) -> tuple[Any, ...]:
    if status:
        raise CompileError(f"NVRTC failed with {status.name}")
    return results
