"""The instruction set that code is generated for, and its description for the passes."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import cache, cached_property

import llvmlite.binding as llvm

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DeviceError, OptionError
from uop.ir import Group, Ops, Stage
from uop.runtime.description import Description
from uop_llvm import host

# What the psABI's level x86-64-v3 guarantees, by LLVM's names.
_AVX2 = frozenset({"sse4.1", "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"})
_AVX512 = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl"})

_BITWISE = {Ops.NOT, Ops.AND, Ops.OR, Ops.XOR}
_ARITHMETIC = {Ops.NEG, Ops.ABS, Ops.ADD, Ops.SUB, Ops.MUL, Ops.MAX, Ops.MIN} | Group.COMPARISON
_INTEGER_OPS = _ARITHMETIC | _BITWISE | Group.DIVISION | {Ops.MULHI, Ops.SHL, Ops.SHR}
_FLOAT_OPS = _ARITHMETIC | {Ops.DIV, Ops.SQRT}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str] = frozenset()
    missing: frozenset[str] = frozenset()
    """Features to turn off, which the CPU's name may imply but a hypervisor may withhold."""

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def feature_string(self) -> str:
        flags = [f"+{name}" for name in self.features] + [f"-{name}" for name in self.missing]
        return ",".join(sorted(flags))

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.features >= _AVX512 else 32 if "avx" in self.features else 16

    def masks_loads(self, dtype: DType) -> bool:
        """Whether a masked load is one instruction, as cheap as a plain load."""
        return self.vector_bytes == 64 or (self.vector_bytes == 32 and dtype.itemsize >= 4)

    @property
    def masks_stores(self) -> bool:
        """The same for stores. Those of AVX2 take tens of cycles on AMD's cores."""
        return self.vector_bytes == 64

    @property
    def gathers_slowly(self) -> bool:
        """AMD's cores do. Without AVX-512, LLVM knows that and loads lane by lane itself."""
        return self.vector_bytes == 64 and self.cpu.startswith("znver")

    @cached_property
    def description(self) -> Description:
        version = ".".join(map(str, llvm.llvm_version_info))
        features = zlib.crc32(self.feature_string.encode())
        caches = host.cache_sizes()
        return Description(
            target=f"{self.triple} {self.cpu} features-{features:08x} llvm-{version}",
            accepts=Stage.LOOPS,
            dtypes=frozenset(dtypes.TENSOR_DTYPES),
            native=self._native_ops(),
            vector_bytes=self.vector_bytes,
            vector_registers=16 if self.is_x86 and self.vector_bytes < 64 else 32,
            caches=caches,
            cores=host.usable_cores(),
            local_memory=caches[1],
            max_buffers=1024,
            phases=True,
            shuffles=True,
            prefetches=True,
            repeats_writes=True,
        )

    def _native_ops(self) -> frozenset[tuple[Ops, DType]]:
        def has(feature: str) -> bool:
            return not self.is_x86 or feature in self.features  # AArch64 has all that is asked.

        float_ops = set(_FLOAT_OPS)
        if has("sse4.1"):
            float_ops |= Group.ROUNDING
        # A native REM calls libm for each lane, and the decomposed one is fast only with FMA.
        float_ops.add(Ops.MULADD if has("fma") else Ops.REM)
        ops = {
            dtypes.bool_: _BITWISE | {Ops.EQ, Ops.NE},
            **dict.fromkeys((*dtypes.INTEGERS, dtypes.index), _INTEGER_OPS),
            **dict.fromkeys((dtypes.float32, dtypes.float64), float_ops),
        }
        native = {(op, dtype) for dtype in ops for op in (*ops[dtype], Ops.CAST)}
        native |= {(op, x) for x in (*ops, *dtypes.FLOATS) for op in (Ops.WHERE, Ops.BITCAST)}
        if has("f16c"):
            native.add((Ops.CAST, dtypes.float16))
        return frozenset(native)


@cache
def host_target() -> Target:
    triple = llvm.get_process_triple()
    if not triple.startswith(("x86_64", "aarch64", "arm64")) or "windows" in triple:
        raise DeviceError(f"cpu needs x86-64 or AArch64, and POSIX threads, but this is {triple}")
    try:
        flags = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot ask every system, and a CPU's name may promise too much.
        return narrow(Target(triple, ""), "baseline")
    features = frozenset(name for name, present in flags.items() if present)
    return Target(triple, llvm.get_host_cpu_name(), features, frozenset(flags) - features)


@cache
def narrow(target: Target, name: str | None) -> Target:
    """What the option `target` leaves of a machine's instruction set."""
    if name is None:
        return target
    if name == "baseline":
        return Target(target.triple, "x86-64" if target.is_x86 else "generic")
    if name != "avx2":
        raise OptionError(f"cpu has no target {name!r}. Use 'avx2', 'baseline' or None.")
    if not target.features >= _AVX2:
        lacking = ", ".join(sorted(_AVX2 - target.features))
        raise OptionError(
            f"target 'avx2' cannot run on this {target.cpu}, which lacks {lacking}. "
            "Use 'baseline' or None."
        )
    return Target(target.triple, "x86-64-v3", _AVX2)
