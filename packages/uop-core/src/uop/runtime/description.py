"""A device as data. Passes read this, and never a backend's name."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from uop.dtypes import DType
from uop.ir.args import MatrixShape, Stage
from uop.ir.ops import Ops

__all__ = ["Description"]


@dataclass(frozen=True)
class Grid:
    """How a GPU runs a kernel: as work-groups of threads that share local memory."""

    threads: int
    """The most in one work-group."""
    groups: int
    """The most in one launch."""
    units: int
    """Work-groups that keep the whole device busy, one on each compute unit."""
    subgroup: int = 1
    """Threads that exchange values with no memory, and that share a matrix instruction."""
    lockstep: bool = True
    """Neighbouring threads run together, so they should touch neighbouring elements, and local
    memory is faster than the cache. False for a CPU that runs a work-group as a loop."""
    atomics: frozenset[tuple[Ops, DType]] = frozenset()
    """Those that need no compare-and-swap loop."""


@dataclass(frozen=True)
class Description:
    target: str
    """Names the machine exactly enough to key compiled code."""
    accepts: Stage
    """The level that kernels are lowered to before the device compiles them."""
    dtypes: frozenset[DType]
    """What memory can hold."""
    native: frozenset[tuple[Ops, DType]]
    """Elementwise ops that need no decomposition, by the element type of their last operand.

    `(CAST, half)` is conversion in both directions between that half type and float32. Every
    device casts among the other types, and has `BITCAST` and `WHERE` on all types.
    """
    _: KW_ONLY
    vector_bytes: int = 0
    vector_registers: int = 0
    caches: tuple[int, ...] = ()
    """Bytes in each level of cache, nearest first."""
    cores: int = 1
    """What the machine has, whatever the option `threads`. It may steer no order of operations."""
    local_memory: int = 0
    """Bytes that one iteration of a parallel loop may stage and expect to stay near."""
    matrix_instructions: tuple[tuple[MatrixShape, DType], ...] = ()
    max_buffers: int = 64
    """Buffer arguments of one kernel."""
    phases: bool = False
    """One kernel may hold several parallel loops, each seeing what the earlier ones wrote."""
    grid: Grid | None = None
    """Given if the device runs `GROUP` and `THREAD` loops. `local_memory` is then a group's."""
    shuffles: bool = False
    """Moving lanes between vectors costs less than gathering or scattering them."""
    prefetches: bool = False
    """It takes `PREFETCH` and streamed stores. `caches` has two levels or more."""
    repeats_writes: bool = False
    """Two iterations of a parallel loop may write one element, if they write the same value."""

    def supports(self, op: Ops, dtype: DType) -> bool:
        return (op, dtype.scalar) in self.native
