"""OpenCL C 1.2. It needs no arithmetic on halves, and no extension but for 64-bit types."""

from __future__ import annotations

import re
from collections.abc import Sequence

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops
from uop.ir.args import Space
from uop_codegen.cstyle import Dialect

_EXTENSIONS = {
    "cl_khr_fp64": "double",
    "cl_khr_int64_base_atomics": r"\batom_",
    "cl_khr_int64_extended_atomics": r"\batom_(min|max|and|or|xor)",
}
"""Each with what shows that a source needs it."""
# OpenCL converts a float16 only on its way from or to memory, which may be private.
_FLOAT16 = """\
static inline float{n} widen_float16x{n}(ushort{n} bits) {{
  return vload_half{n}(0, (private half*)&bits);
}}

static inline ushort{n} narrow_to_float16x{n}(float{n} x) {{
  ushort{n} bits;
  vstore_half{n}_rte(x, 0, (private half*)&bits);
  return bits;
}}"""
# Four at a time is one instruction on a CPU, where one at a time is a long routine.
_ONE_FLOAT16 = """\
static inline float widen_float16(ushort bits) {
  return widen_float16x4((ushort4)(bits)).s0;
}

static inline ushort narrow_to_float16(float x) {
  return narrow_to_float16x4((float4)(x)).s0;
}"""
_BFLOAT16 = """\
static inline float widen_bfloat16(ushort bits) {
  return as_float((uint)bits << 16);
}

static inline ushort narrow_to_bfloat16(float x) {
  uint bits = as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}"""
_TYPES = {
    dtypes.bool_: "bool",
    **dict(zip(dtypes.SIGNED, ("char", "short", "int", "long"), strict=True)),
    **dict(zip(dtypes.UNSIGNED, ("uchar", "ushort", "uint", "ulong"), strict=True)),
    dtypes.float32: "float",
    dtypes.float64: "double",
}
_SPACES = {Space.GLOBAL: "global", Space.LOCAL: "local", Space.REGISTER: "private"}
_FENCES = {Space.GLOBAL: "CLK_GLOBAL_MEM_FENCE", Space.LOCAL: "CLK_LOCAL_MEM_FENCE"}
_FUNCTIONS = {
    Ops.ABS: "fabs",
    Ops.ROUND: "rint",
    Ops.REM: "fmod",
    Ops.MULADD: "fma",
    Ops.MULHI: "mul_hi",
}


class OpenClDialect(Dialect):
    preamble = "#pragma OPENCL FP_CONTRACT OFF"
    scalar_types = _TYPES
    pointer_qualifiers = _SPACES
    local_qualifier = "local"
    # A sub-buffer may have to start at a multiple of 512 bytes, and costs a call of the driver.
    buffer_offsets = True
    vector_widths = (16, 8, 4, 2)
    thread = "get_local_id(0)"
    group = "get_group_id(0)"
    groups = "get_num_groups(0)"

    def __init__(self, *, calls_are_cheap: bool = False) -> None:
        if calls_are_cheap:  # Copies of the masked tails would be most of what is compiled.
            # Not static: LLVM would put a local array's address in it, which PoCL then moves.
            self.rare_qualifiers = "__attribute__((noinline, cold))"

    def entry(self, name: str, threads: int) -> str:
        return f"__attribute__((reqd_work_group_size({threads}, 1, 1)))\nkernel void {name}"

    def barrier(self, spaces: frozenset[Space]) -> str:
        return f"barrier({' | '.join(_FENCES[space] for space in sorted(spaces))})"

    def _type(self, dtype: DType) -> str:
        return _TYPES[dtype.scalar] + _lanes(dtype)

    def bitcast(self, x: str, source: DType, target: DType) -> str:
        return f"as_{self._type(target)}({x})"

    def function(self, op: Ops, dtype: DType) -> str:
        return _FUNCTIONS.get(op, op.name.lower())

    def widen(self, x: str, half: DType) -> str:
        return f"widen_{half.scalar}{_times(half.lanes)}({x})"

    def narrow(self, x: str, half: DType) -> str:
        return f"narrow_to_{half.scalar}{_times(half.lanes)}({x})"

    def definitions(self, source: str) -> list[str]:
        found = [
            f"#pragma OPENCL EXTENSION {extension} : enable"
            for extension, sign in _EXTENSIONS.items()
            if re.search(sign, source)
        ]
        widths = {int(n or 1) for n in re.findall(r"(?:widen|narrow_to)_float16x?(\d*)", source)}
        found += [_FLOAT16.format(n=n) for n in sorted({n if n > 1 else 4 for n in widths})]
        found += [_ONE_FLOAT16] * (1 in widths)
        return [*found, _BFLOAT16] if re.search("(widen|to)_bfloat16", source) else found

    def vector_type(self, dtype: DType) -> str:
        return self._type(dtype)

    def vector(self, dtype: DType, lanes: Sequence[str]) -> str:
        return f"({self._type(dtype)})({', '.join(lanes)})"

    def lane(self, x: str, dtype: DType, lane: int) -> str:
        return f"{x}.s{lane:x}"

    def convert(self, x: str, target: DType) -> str:
        return f"convert_{self._type(target)}({x})"

    def halves(self, x: str) -> tuple[str, str]:
        return f"{x}.lo", f"{x}.hi"

    def access_width(self, dtype: DType, multiple: int) -> int:
        return next((n for n in self.vector_widths if dtype.lanes % n == 0), 1)

    def load_vector(self, pointer: str, dtype: DType, space: Space, *, aligned: bool) -> str:
        if aligned:
            return f"*({_SPACES[space]} const {self._type(dtype)}*)({pointer})"
        return f"vload{dtype.lanes}(0, {pointer})"

    def store_vector(
        self, pointer: str, x: str, dtype: DType, space: Space, *, aligned: bool
    ) -> str:
        if aligned:
            return f"*({_SPACES[space]} {self._type(dtype)}*)({pointer}) = {x}"
        return f"vstore{dtype.lanes}({x}, 0, {pointer})"

    def atomic(self, op: Ops, dtype: DType, pointer: str, x: str) -> str:
        return f"{_atomic(dtype)}_{op.name.lower()}({pointer}, {x})"

    def compare_and_swap(self, dtype: DType, pointer: str, expected: str, new: str) -> str:
        return f"{_atomic(dtype)}_cmpxchg({pointer}, {expected}, {new})"


def _lanes(dtype: DType) -> str:
    return str(dtype.lanes) if dtype.lanes > 1 else ""


def _times(lanes: int) -> str:
    return f"x{lanes}" if lanes > 1 else ""


def _atomic(dtype: DType) -> str:
    return "atom" if dtype.bits == 64 else "atomic"
