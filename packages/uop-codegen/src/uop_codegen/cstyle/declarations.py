"""An entry point's name and parameters, and the array that each memory becomes."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

from uop import dtypes
from uop.errors import CompileError
from uop.ir import Group, Ops, UOp
from uop.ir.args import Space
from uop.ir.loops import memories_of
from uop_codegen.cstyle.access import Array
from uop_codegen.cstyle.code import Code
from uop_codegen.cstyle.expressions import Expr, Value, held, in_memory
from uop_codegen.cstyle.threads import PER_THREAD
from uop_codegen.memory import most_bytes

_SMALL = 1024
"""Bytes up to which a group of one thread keeps an array private, so perhaps in registers."""
_LARGEST = 1 << 30


def entry_name(name: str) -> str:
    """The function for a phase. A user may have named a kernel `dot`, or in any alphabet."""
    return "uop_" + _identifier(name)


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


class Declarations:
    def __init__(
        self, code: Code, nodes: Sequence[UOp], in_thread: Container[UOp], threads: int
    ) -> None:
        self._code, self._signature = code, nodes[-1].arg
        self._variables = [node for node in nodes if node.op is Ops.VARIABLE]
        memories = memories_of(nodes)
        self._written = {memories[node.src[0]] for node in nodes if node.op in Group.WRITE}
        statuses = {memories[node.src[0]] for node in nodes if node.op is Ops.ASSERT}
        self._memories: dict[UOp, Array] = {}
        for memory in dict.fromkeys(memories.values()):
            if memory.op is Ops.PARAM:
                role = (
                    "status" if memory in statuses else "out" if memory in self._written else "in"
                )
                name, space = f"{role}{memory.arg}", Space.GLOBAL
            elif memory in in_thread or memory.tag == PER_THREAD or _is_own(memory, threads):
                name, space = code.name("own"), Space.REGISTER
            else:
                name, space = code.name("shared"), Space.LOCAL
            self._memories[memory] = Array(name, memory.dtype.scalar, space)
        self.arrays = {version: self._memories[memory] for version, memory in memories.items()}

    def parameters(self, values: dict[UOp, Value], has_barriers: bool) -> list[str]:
        """Their declarations. This gives each `VARIABLE` its value, and writes what that needs."""
        buffers = {node.arg: node for node in self._memories if node.op is Ops.PARAM}
        found = [
            self._buffer(slot, buffers.get(slot), has_barriers)
            for slot in range(self._signature.buffers)
        ]
        for name in self._signature.scalars:
            nodes = [node for node in self._variables if node.arg.name == name]
            dtype = in_memory(nodes[0].dtype) if nodes else dtypes.int64
            hint = _identifier(name).strip("_")
            parameter = Expr(self._code.name(f"arg_{hint}"), dtype)
            found.append(f"{self._code.type(dtype)} {parameter.text}")
            for node in nodes:
                value = self._code.cast(parameter, held(node))
                values[node] = (self._code.share(value, f"the_{hint}"),)
        return found

    def _buffer(self, slot: int, memory: UOp | None, has_barriers: bool) -> str:
        code, dialect = self._code, self._code.dialect
        array = self._memories[memory] if memory is not None else None
        array = array or Array(f"unused{slot}", dtypes.uint8, Space.GLOBAL)
        is_written = memory in self._written
        words = [
            code.pointer_type(in_memory(array.dtype), array.space, "" if is_written else "const")
        ]
        # A compiler may move what no other pointer can see across a barrier.
        words += [array.name] if is_written and has_barriers else [dialect.restrict, array.name]
        if not dialect.buffer_offsets:
            return " ".join(words)
        if memory is not None:
            code.line(f"{array.name} += {array.name}_offset / {array.dtype.itemsize};")
        return f"{' '.join(words)}, {code.type(dtypes.uint64)} {array.name}_offset"

    def local_arrays(self) -> list[str]:
        """OpenCL C takes them only at the top of a kernel."""
        return [
            f"{self._code.dialect.local_qualifier} {self._declarator(memory)}"
            for memory, array in self._memories.items()
            if array.space is Space.LOCAL
        ]

    def declare_if_private(self, memory: UOp) -> None:
        if self._memories[memory].space is Space.REGISTER:
            self._code.line(self._declarator(memory))

    def _declarator(self, memory: UOp) -> str:
        name, dtype, _ = self._memories[memory]
        if (nbytes := most_bytes(memory)) > _LARGEST:
            raise CompileError(
                f"{self._signature.name} has an array of up to {nbytes:,} bytes within a phase, "
                "where only small ones fit. `cut_phases` moves such an array to global memory."
            )
        size = -(-max(nbytes, 1) // 4) * 4 // dtype.itemsize  # Atomics swap whole words.
        # Enough for the widest vector that fits.
        alignment = min(max(1 << nbytes.bit_length() >> 1, 16), 128)
        aligned = self._code.dialect.aligned(alignment)
        return f"{self._code.type(in_memory(dtype))} {name}[{size}] {aligned};"


def _is_own(memory: UOp, threads: int) -> bool:
    return threads == 1 and (memory.arg.space is Space.REGISTER or most_bytes(memory) <= _SMALL)
