"""Repeats a run that only reads: it takes no scalar, overwrites nothing and has no check.

Such a run needs none of a `Job`'s care over who owns memory, which costs more than a small kernel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from uop.dtypes import DType, Scalar
from uop.ir.node import Dim, UOp
from uop.ir.ops import Ops
from uop.ir.tensors import unshaped
from uop.plugins import registry
from uop.runtime.buffers import BufferMaker, Contents
from uop.runtime.plan import Frame, execute
from uop.runtime.programs import Program
from uop.runtime.storage import Storage
from uop.settings import Options, current_options

_BUFFER = Ops.BUFFER


class Type(NamedTuple):
    dtype: DType
    shape: tuple[Dim, ...]
    device: str


class PureRun:
    """`inputs` has the place of each input of the plan, in the arguments and then `constants`."""

    def __init__(
        self,
        program: Program,
        variables: dict[str, Scalar],
        options: Options,
        arguments: Sequence[Type],
        constants: Sequence[UOp],
        inputs: Sequence[int],
        results: Sequence[Type],
    ) -> None:
        self._steps, self._variables, self._options = program.plan.steps, variables, options
        self._fingerprint = registry.fingerprint()
        self._arguments, self._constants, self._inputs = arguments, constants, inputs
        self._unallocated = [None] * (program.plan.slots - len(inputs))
        self._results = [
            (slot, BufferMaker(*result), result.device)
            for slot, result in zip(program.slots, results, strict=True)
        ]

    @staticmethod
    def suits(program: Program) -> bool:
        has_own_memory = len(set(program.slots)) == len(program.slots)
        return has_own_memory and not program.flags and not program.plan.overwritten

    def run(self, arguments: Sequence[Storage]) -> list[Storage] | None:
        """The results, or `None`, with nothing done, if anything is not as simple as it was."""
        if current_options() is not self._options or registry.fingerprint() != self._fingerprint:
            return None
        buffers = []  # While they are held, no other thread can overwrite them.
        for storage, expected in zip(arguments, self._arguments, strict=True):
            node = storage.version
            if (node.dtype, node.shape, storage.device) != expected:
                return None
            buffers.append(unshaped(node))
        buffers += self._constants
        memories = []
        for place in self._inputs:
            node = buffers[place]
            contents = node.payload if node.op is _BUFFER else None
            if contents is None or contents.shared or contents.filling or contents.failure:
                return None
            memories.append(contents.memory)
        memories += self._unallocated
        execute(self._steps, Frame(memories, self._variables.copy(), self._options))
        results = []
        for slot, maker, device in self._results:
            results.append(Storage.of_buffer(maker.make(Contents(memories[slot])), device))
        return results
