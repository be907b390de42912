"""Runs a kernel of either level on arrays, and catches results that depend on undefined memory.

Allocations start as poison. If a run may have read some, the kernel runs again with zeros in its
place, and the two runs must write the same bits. So padding that is read and dropped is allowed.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop.dtypes import Scalar
from uop.errors import CompileError, DTypeError, ShapeError
from uop.ir import Ops, Signature, Stage, UOp, loops
from uop.ir.spec import stage_of
from uop_interp.kernel_level import KernelProgram
from uop_interp.loop_level import LoopProgram
from uop_interp.memory import Arguments, UndefinedBehaviorError


class Program:
    """A kernel that is ready to run, from any number of threads."""

    def __init__(self, kernel: UOp) -> None:
        if not isinstance(kernel.arg, Signature):
            raise CompileError(f"a kernel is a SINK with a Signature, not {kernel!r}")
        nodes = kernel.toposort()
        self.signature = kernel.arg
        self.buffer_dtypes = {n.arg: n.dtype.scalar for n in nodes if n.op is Ops.PARAM}
        self.scalar_dtypes = {n.arg.name: n.dtype for n in nodes if n.op is Ops.VARIABLE}
        self._written = {loops.memory_of(result).arg for result in kernel.src}
        self._allocates = any(node.op is Ops.ALLOC for node in nodes)
        with np.errstate(all="ignore"):
            is_loops = stage_of(kernel) is Stage.LOOPS
            self._body = LoopProgram(kernel) if is_loops else KernelProgram(kernel)

    def run(self, buffers: Sequence[NDArray[Any]], scalars: Sequence[Scalar]) -> None:
        self._check(buffers, scalars)
        named = dict(zip(self.signature.scalars, scalars, strict=True))
        spares = {slot: buffers[slot].copy() for slot in self._written if self._allocates}
        arguments = Arguments(buffers, named, poisoned=True)
        with np.errstate(all="ignore"):
            self._body.run(arguments)
            if not arguments.may_have_read_poison:
                return
            again = [spares.get(slot, buffer) for slot, buffer in enumerate(buffers)]
            self._body.run(Arguments(again, named, poisoned=False))
        for slot, spare in spares.items():
            bits = f"u{spare.itemsize}"
            differences = np.flatnonzero(spare.view(bits) != buffers[slot].view(bits))
            if differences.size:
                raise UndefinedBehaviorError(
                    f"kernel {self.signature.name}: element {differences[0]} of PARAM {slot} "
                    "depends on an element of an ALLOC that was never written"
                )

    def _check(self, buffers: Sequence[NDArray[Any]], scalars: Sequence[Scalar]) -> None:
        name, count, names = self.signature.name, self.signature.buffers, self.signature.scalars
        if (len(buffers), len(scalars)) != (count, len(names)):
            raise TypeError(
                f"kernel {name} takes {count} buffers and {len(names)} scalars, "
                f"but was given {len(buffers)} and {len(scalars)}"
            )
        for slot, dtype in self.buffer_dtypes.items():
            buffer = buffers[slot]
            if buffer.dtype != dtype.numpy:
                raise DTypeError(f"kernel {name}: buffer {slot} is {buffer.dtype}, not {dtype}")
            if buffer.ndim != 1:
                raise ShapeError(f"kernel {name}: buffer {slot} is {buffer.shape}, not 1-D")
            for written in self._written - {slot}:
                if np.shares_memory(buffer, buffers[written]):
                    raise UndefinedBehaviorError(
                        f"kernel {name} writes buffer {written}, which overlaps buffer {slot}"
                    )


_program_of = functools.lru_cache(maxsize=32)(Program)


def run_kernel(
    kernel: UOp, buffers: Sequence[NDArray[Any]], scalars: Sequence[Scalar] = ()
) -> None:
    """Run a kernel-level or loop-level kernel, which writes its 1-D arrays in place."""
    _program_of(kernel).run(buffers, scalars)
