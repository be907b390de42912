"""Values that go from thread to thread: the results of reductions, and of the first thread.

A reduction combines in an order that depends only on the work-group's size, and every thread gets
the very same result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops
from uop.ir.args import Space
from uop.runtime.description import Grid
from uop_codegen.cstyle.arithmetic import apply
from uop_codegen.cstyle.code import Code
from uop_codegen.cstyle.expressions import Expr, infix, opaque

EXCHANGE_BYTES = 8192
"""The most local memory that a kernel takes for this, beside its own, with up to 1,024 threads."""
THREAD = Expr("thread", dtypes.int32)
_ARRAY = "exchange"


class Partial(NamedTuple):
    """A scalar variable in which each thread has its part of a reduction over `dtype`."""

    variable: Expr
    op: Ops
    dtype: DType


class Exchange:
    def __init__(self, code: Code, grid: Grid, threads: int) -> None:
        self.code, self.threads = code, threads
        self.subgroup = grid.subgroup if threads % grid.subgroup == 0 else 1
        self.reduces_in_memory = threads > self.subgroup
        # Where threads run together, two short passes beat a long one.
        self._columns = (1 << (threads - 1).bit_length() // 2) if grid.lockstep else 1
        self._nbytes = 0

    def declaration(self) -> list[str]:
        """One array serves all types, since a barrier separates its uses."""
        dialect, words = self.code.dialect, -(-self._nbytes // 8)
        line = f"{dialect.local_qualifier} {self.code.type(dtypes.uint64)} {_ARRAY}[{words}];"
        return [line] if words else []

    def barrier(self) -> None:
        self.code.line(self.code.dialect.barrier(frozenset({Space.LOCAL})) + ";")

    def from_first_thread(self, variable: Expr) -> None:
        (slots,) = self._lay_out([variable], 1)
        self.code.line(f"if (thread == 0) {slots}[0] = {variable.text};")
        self.barrier()
        self.code.line(f"{variable.text} = {slots}[0];")

    def reduce(self, partials: Sequence[Partial]) -> None:
        """Leave each variable holding the total of all threads."""
        if self.subgroup > 1:
            self._within_subgroups(partials)
        if not self.reduces_in_memory:
            return
        count = self.threads // self.subgroup
        size = max(EXCHANGE_BYTES // (8 * count), 1)
        for start in range(0, len(partials), size):
            if start:
                self.barrier()
            self._through_memory(partials[start : start + size], count)

    def _within_subgroups(self, partials: Sequence[Partial]) -> None:
        code, last = self.code, self.subgroup - 1
        with code.block(f"for (int step = {self.subgroup // 2}; step > 0; step /= 2)"):
            for partial in partials:
                self._combine(partial, self._shuffle(partial.variable, f"(thread & {last}) ^ step"))
        if not self.reduces_in_memory:  # Lanes may differ in the sign of a zero maximum.
            for variable, _, _ in partials:
                code.line(f"{variable.text} = {self._shuffle(variable, '0').text};")

    def _shuffle(self, x: Expr, lane: str) -> Expr:
        wide = x if x.dtype.bits >= 32 else self.code.cast(x, dtypes.int32)
        other = opaque(self.code.dialect.shuffle(wide.text, wide.dtype, lane), wide.dtype)
        # A statement of its own: `acc || shuffle(...)` would let some threads skip it.
        return self.code.cast(self.code.declare(other, "other"), x.dtype)

    def _through_memory(self, partials: Sequence[Partial], count: int) -> None:
        code = self.code
        arrays = self._lay_out([partial.variable for partial in partials], count)
        pairs = list(zip(partials, arrays, strict=True))

        def publish(slot: str) -> None:
            for partial, slots in pairs:
                code.line(f"{slots}[{slot}] = {partial.variable.text};")

        def fold(start: str, stop: int, step: int) -> None:
            advance = "slot++" if step == 1 else f"slot += {step}"
            with code.block(f"for (int slot = {start}; slot < {stop}; {advance})"):
                for partial, slots in pairs:
                    self._combine(partial, opaque(f"{slots}[slot]", partial.variable.dtype))

        if self.subgroup > 1:
            with code.block(f"if (thread % {self.subgroup} == 0)"):
                publish(f"thread / {self.subgroup}")
        else:
            publish("thread")
            self.barrier()
            with code.block(f"if (thread < {self._columns})"):
                fold(f"thread + {self._columns}", count, self._columns)
                publish("thread")
            count = self._columns
        self.barrier()
        for partial, slots in pairs:
            code.line(f"{partial.variable.text} = {slots}[0];")
        if count > 1:
            fold("1", count, 1)

    def _combine(self, partial: Partial, other: Expr) -> None:
        total = apply(self.code, partial.op, partial.dtype, partial.variable, other)
        self.code.line(f"{partial.variable.text} = {total.text};")

    def _lay_out(self, variables: Sequence[Expr], count: int) -> list[str]:
        """For each variable, a pointer to `count` slots of its type."""
        code, words, names = self.code, 0, []
        for variable in variables:
            stored = dtypes.uint8 if variable.dtype.is_bool else variable.dtype
            pointer_type, name = code.pointer_type(stored, Space.LOCAL), code.name("slots")
            start = Expr(_ARRAY, dtypes.uint64)
            start = infix(start, "+", code.literal(words, dtypes.int32)) if words else start
            code.line(f"{pointer_type} {name} = ({pointer_type})({start.text});")
            names.append(name)
            words += -(-count * stored.itemsize // 8)
        self._nbytes = max(self._nbytes, 8 * words)
        return names
