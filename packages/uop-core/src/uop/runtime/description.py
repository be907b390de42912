"""A device as data. Passes read this, and never a backend's name."""

from __future__ import annotations

from dataclasses import dataclass

from uop.dtypes import DType
from uop.ir.args import MatrixShape, Stage
from uop.ir.ops import Ops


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
    vector_bytes: int = 0
    vector_registers: int = 0
    caches: tuple[int, ...] = ()
    """Bytes in each level of cache, nearest first."""
    local_memory: int = 0
    """Bytes that one iteration of a parallel loop may stage and expect to stay near."""
    matrix_instructions: tuple[tuple[MatrixShape, DType], ...] = ()
    max_buffers: int = 64
    """Buffer arguments of one kernel."""
    phases: bool = False
    """One kernel may hold several parallel loops, each seeing what the earlier ones wrote."""

    def supports(self, op: Ops, dtype: DType) -> bool:
        return (op, dtype.scalar) in self.native
