"""An NVIDIA GPU as the passes see it. Nothing here needs a driver."""

from __future__ import annotations

from functools import cache

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, Stage
from uop.ir.args import MatrixShape
from uop.runtime.description import Description, Grid
from uop_codegen.cstyle import EXCHANGE_BYTES, common_ops
from uop_cuda import nvrtc

WARP = 32
VECTOR_BYTES = 16
"""The widest access, and so the alignment that every buffer must have."""

_WORDS = (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64)
_FLOATS = (dtypes.float32, dtypes.float64)
_STATIC_LOCAL_BYTES = 48 << 10
_PADDING_BYTES = 1 << 10
_AMPERE = 80
_MATRIX_INSTRUCTIONS = (
    (MatrixShape(16, 8, 16), dtypes.float16),
    (MatrixShape(16, 8, 16), dtypes.bfloat16),
    (MatrixShape(16, 8, 8), dtypes.float32),
)


@cache
def describe(capability: int, multiprocessors: int = 132, l2_bytes: int = 50 << 20) -> Description:
    """`capability` is 90 for `sm_90`. The defaults are those of an H100."""
    integer_atomics = (Ops.ADD, Ops.MAX, Ops.MIN, Ops.AND, Ops.OR, Ops.XOR)
    atomics = {(op, dtype) for op in integer_atomics for dtype in _WORDS}
    atomics |= {(Ops.ADD, dtype) for dtype in _FLOATS}
    return Description(
        target=f"sm_{capability} nvrtc-{'.'.join(map(str, nvrtc.version()))}",
        accepts=Stage.LOOPS,
        dtypes=frozenset(dtypes.TENSOR_DTYPES),
        native=_native_ops(capability),
        vector_bytes=VECTOR_BYTES,
        vector_registers=32,
        caches=(64 << 10, l2_bytes),
        local_memory=_STATIC_LOCAL_BYTES - EXCHANGE_BYTES - _PADDING_BYTES,
        matrix_instructions=_MATRIX_INSTRUCTIONS if capability >= _AMPERE else (),
        max_buffers=256,  # Half of the 4 KiB of a kernel's parameters.
        phases=True,
        grid=Grid(
            threads=1024,
            groups=2**31 - 1,
            units=multiprocessors,
            subgroup=WARP,
            atomics=frozenset(atomics),
        ),
    )


def _native_ops(capability: int) -> frozenset[tuple[Ops, DType]]:
    native = common_ops(_FLOATS)
    native |= {(Ops.MULHI, dtype) for dtype in (*_WORDS, dtypes.index)}
    native |= {(op, dtype) for op in (Ops.MULADD, Ops.REM) for dtype in _FLOATS}
    native.add((Ops.CAST, dtypes.float16))
    if capability >= _AMPERE:
        native.add((Ops.CAST, dtypes.bfloat16))
    return frozenset(native)
