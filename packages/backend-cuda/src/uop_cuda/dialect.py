"""CUDA C++ for the shared renderer. NVRTC has no headers, so halves go through inline PTX."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from types import MappingProxyType

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops
from uop.ir.args import Space
from uop_codegen.cstyle import Dialect
from uop_cuda.helpers import HELPERS
from uop_cuda.target import VECTOR_BYTES

_TYPES = {
    dtypes.bool_: "bool",
    dtypes.int8: "signed char",
    dtypes.int16: "short",
    dtypes.int32: "int",
    dtypes.int64: "long long",
    dtypes.uint8: "unsigned char",
    dtypes.uint16: "unsigned short",
    dtypes.uint32: "unsigned",
    dtypes.uint64: "unsigned long long",
    dtypes.float32: "float",
    dtypes.float64: "double",
}
_FLOAT_FUNCTIONS = {
    Ops.ABS: "fabs",
    Ops.SQRT: "sqrt",
    Ops.REM: "fmod",
    Ops.MULADD: "fma",
    Ops.FLOOR: "floor",
    Ops.CEIL: "ceil",
    Ops.TRUNC: "trunc",
    Ops.ROUND: "rint",
}
_HIGH_PRODUCTS = {
    dtypes.int32: "__mulhi",
    dtypes.uint32: "__umulhi",
    dtypes.int64: "__mul64hi",
    dtypes.uint64: "__umul64hi",
}
_BITCASTS = {
    (dtypes.float32, dtypes.int32): "__float_as_int({})",
    (dtypes.float32, dtypes.uint32): "__float_as_uint({})",
    (dtypes.int32, dtypes.float32): "__int_as_float({})",
    (dtypes.uint32, dtypes.float32): "__uint_as_float({})",
    (dtypes.float64, dtypes.int64): "__double_as_longlong({})",
    (dtypes.float64, dtypes.uint64): "(unsigned long long)__double_as_longlong({})",
    (dtypes.int64, dtypes.float64): "__longlong_as_double({})",
    (dtypes.uint64, dtypes.float64): "__longlong_as_double({})",
}


class CudaDialect(Dialect):
    scalar_types = MappingProxyType(_TYPES)
    long_suffix = "LL"
    helper_qualifiers = "static __device__ __forceinline__"
    local_qualifier = "__shared__"
    restrict = "__restrict__"
    thread = "threadIdx.x"
    group = "blockIdx.x"
    groups = "gridDim.x"

    def definitions(self, source: str) -> list[str]:
        called = HELPERS.keys() & re.findall(r"\w+", source)
        called.update(*[re.findall(r"\w+", HELPERS[name]) for name in called])
        return [text for name, text in HELPERS.items() if name in called]

    def entry(self, name: str, threads: int) -> str:
        return f'extern "C" __global__ void __launch_bounds__({threads}) {name}'

    def barrier(self, spaces: frozenset[Space]) -> str:
        return "__syncthreads()"

    def bitcast(self, x: str, source: DType, target: DType) -> str:
        return _BITCASTS[source, target].format(x)

    def function(self, op: Ops, dtype: DType) -> str:
        if op is Ops.MULHI:
            return _HIGH_PRODUCTS[dtype]
        return _FLOAT_FUNCTIONS[op] + ("f" if dtype is dtypes.float32 else "")

    def widen(self, x: str, half: DType) -> str:
        return f"widen_{half}({x})"

    def narrow(self, x: str, half: DType) -> str:
        return f"narrow_{half}({x})"

    def vector_type(self, dtype: DType) -> str:
        return f"Vector<{_TYPES[dtype.scalar]}, {dtype.lanes}>"

    def vector(self, dtype: DType, lanes: Sequence[str]) -> str:
        return f"vector_of<{_TYPES[dtype.scalar]}>({', '.join(lanes)})"

    def lane(self, x: str, dtype: DType, lane: int) -> str:
        return f"{x}.lane[{lane}]"

    def access_width(self, dtype: DType, multiple: int) -> int:
        """An access that is not aligned to its whole width faults."""
        return math.gcd(dtype.lanes, multiple, VECTOR_BYTES // dtype.scalar.itemsize)

    def load_vector(self, pointer: str, dtype: DType, space: Space, *, aligned: bool) -> str:
        return f"load_vector<{dtype.lanes}>({pointer})"

    def store_vector(
        self, pointer: str, x: str, dtype: DType, space: Space, *, aligned: bool
    ) -> str:
        return f"store_vector({pointer}, {x})"

    def atomic(self, op: Ops, dtype: DType, pointer: str, x: str) -> str:
        name, own = f"atomic{op.name.title()}", _TYPES[dtype]
        if dtype is dtypes.int64 and op not in (Ops.MAX, Ops.MIN):
            word = _TYPES[dtypes.uint64]
            return f"({own}){name}(({word}*)({pointer}), ({word})({x}))"
        return f"{name}({pointer}, ({own})({x}))"

    def compare_and_swap(self, dtype: DType, pointer: str, expected: str, new: str) -> str:
        return f"atomicCAS({pointer}, {expected}, ({_TYPES[dtype]})({new}))"

    def shuffle(self, x: str, dtype: DType, lane: str) -> str:
        return f"__shfl_sync(0xffffffffu, {x}, {lane})"
