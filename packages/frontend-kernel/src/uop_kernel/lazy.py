"""Calls on Tensors, which add a `CALL` to their graph and run nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from uop import dtypes
from uop.errors import DeviceError
from uop.ir import Dim, UOp, simplify, substitute, tensors
from uop.ir.node import as_node
from uop.runtime.arrays import LazyArray, is_lazy_array
from uop.runtime.storage import Storage
from uop_kernel.definition import Definition
from uop_kernel.library import printing
from uop_kernel.parameters import FindProgram, compiled_sizes, parameters_of
from uop_kernel.program import Result, Returned, ReturnedArgument
from uop_kernel.specialisation import NARROW, ArrayKind, Kind, Measure, ScalarKind
from uop_kernel.translate.values import as_dim


class LazyArguments:
    def __init__(self, definition: Definition, args: Sequence[Any], find: FindProgram) -> None:
        self._parameters, self._args = parameters_of(definition), args
        self._model: LazyArray = next(filter(is_lazy_array, args))
        self._graphs: dict[int, UOp] = {}
        self._sizes: dict[Measure, Dim] = {}
        self._kinds: list[Kind] = [
            self._array(position, value)
            if parameter.takes_as_array(value)
            else parameter.kind_of(value)
            for position, (parameter, value) in enumerate(zip(self._parameters, args, strict=True))
        ]
        known = {measure: size for measure, size in self._sizes.items() if isinstance(size, int)}
        self.program = find(self._kinds, known)

    def _array(self, position: int, value: Any) -> ArrayKind:
        parameter, device = self._parameters[position], self._model.device
        if not is_lazy_array(value):
            array = value if isinstance(value, np.ndarray) else np.from_dlpack(value)
            graph = Storage.from_array(array, device).version
        elif value.device == device:
            graph = value.uop
        else:
            raise DeviceError(
                f"{parameter} is on {value.device}, but an earlier argument is on {device}. "
                f'Move it with .to("{device}").'
            )
        dtype = dtypes.int64 if graph.dtype is dtypes.index else graph.dtype
        parameter.check_array(dtype, len(graph.shape))
        self._graphs[position] = graph.cast(dtype)
        self._sizes |= {Measure(position, "shape", axis): n for axis, n in enumerate(graph.shape)}
        largest = max(as_node(n).bounds.high for n in (tensors.product(graph.shape), *graph.shape))
        owner = next(
            n for n, other in enumerate(self._args) if other is value and n in self._graphs
        )
        return ArrayKind(dtype, compiled_sizes(graph.shape), None, owner, is_wide=largest > NARROW)

    def call(self) -> Any:
        program = self.program
        for position, buffer in zip(program.owners, program.buffers, strict=False):
            if buffer.is_written and not is_lazy_array(self._args[position]):
                raise TypeError(
                    f"{self._parameters[position]} is written by the kernel, so beside Tensors it "
                    "must be a Tensor too. Pass uop.asarray(...) of it."
                )
        scalars = [as_node(self._sizes[measure]) for measure in program.measures]
        scalars += map(self._scalar, program.scalars)
        self._values = dict(zip(program.variables, scalars, strict=True))
        operands = [self._graphs[position] for position in program.owners]
        for buffer in program.buffers[len(operands) :]:
            operands.append(tensors.expand(UOp.const(0, buffer.dtype), [self._bound(buffer.size)]))
        writes = [slot for slot, buffer in enumerate(program.buffers) if buffer.is_written]
        results = tensors.call(program.graph, operands, scalars, writes=writes)
        self._versions = dict(enumerate(operands)) | dict(zip(writes, results, strict=True))
        if program.log is not None:
            log = self._model.__uop_wrap__(self._versions[program.log])
            printing.show(np.asarray(log), program.prints)
        for slot, position in enumerate(program.owners):
            if slot in writes:
                self._args[position].__uop_assign__(self._checked(self._versions[slot]))
        return self._wrap(program.result)

    def _scalar(self, position: int) -> UOp:
        kind, value = self._kinds[position], self._args[position]
        assert isinstance(kind, ScalarKind)
        convert = self._parameters[position].converter(kind, value)
        return UOp.const(value if convert is None else convert(value), kind.dtype)

    def _bound(self, dim: Dim) -> Dim:
        return as_dim(simplify(substitute(as_node(dim), self._values)))

    def _checked(self, graph: UOp) -> UOp:
        if self.program.status is None:
            return graph
        status = tensors.reshape(self._versions[self.program.status], ())
        for number, (fault, origin) in enumerate(self.program.checks, 1):
            graph = tensors.check(graph, status.ne(number), fault)
            graph.origin = origin
        return graph

    def _wrap(self, result: Result) -> Any:
        if isinstance(result, Returned):
            graph = tensors.reshape(
                self._versions[result.slot], list(map(self._bound, result.shape))
            )
            return self._model.__uop_wrap__(self._checked(graph))
        if isinstance(result, ReturnedArgument):
            return self._args[result.position]
        return result and tuple(map(self._wrap, result))
