"""Calls on Tensors, which add a `CALL` to their graph and run nothing.

Each operand is contiguous. Views of one array of which the kernel writes any are passed as that
whole array, with their strides, so that reads and writes keep their order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from uop.errors import DeviceError
from uop.ir import Dim, UOp, simplify, substitute, tensors
from uop.ir.node import as_node
from uop.ir.shapes import as_dim
from uop.runtime.arrays import LazyArray, is_lazy_array, is_lazy_scalar
from uop.runtime.device import may_meet
from uop.runtime.storage import Storage
from uop_kernel.definition import Definition
from uop_kernel.library import printing
from uop_kernel.parameters import FindProgram, compiled_sizes, parameters_of
from uop_kernel.program import Result, Returned, ReturnedArgument
from uop_kernel.specialisation import NARROW, ArrayKind, Kind, Measure, ScalarKind


class LazyArguments:
    def __init__(self, definition: Definition, args: Sequence[Any], find: FindProgram) -> None:
        self._parameters, self._args = parameters_of(definition), args
        self._model: LazyArray = next(filter(is_lazy_array, args))
        self._graphs: dict[int, UOp] = {}
        self._targets = {n: value for n, value in enumerate(args) if is_lazy_array(value)}
        """What a write to each buffer goes to, by the position of its first argument."""
        self._measures: dict[Measure, Dim] = {}
        self._kinds: list[Kind] = [
            self._array(position, value)
            if parameter.takes_as_array(value)
            else parameter.kind_of(value)
            for position, (parameter, value) in enumerate(zip(self._parameters, args, strict=True))
        ]
        known = {key: size for key, size in self._measures.items() if isinstance(size, int)}
        self.program = find(self._kinds, known)
        views: dict[int, list[int]] = defaultdict(list)
        for position, value in self._targets.items():
            views[id(value.__uop_base__())].append(position)
        groups = [
            x for x in views.values() if len(x) > 1 and not self.program.written.isdisjoint(x)
        ]
        for group in groups:
            self._share_buffer(group)
        if groups:
            self.program = find(self._kinds, known)

    def _array(self, position: int, value: Any) -> ArrayKind:
        parameter, device = self._parameters[position], self._model.device
        if not is_lazy_array(value):
            graph = Storage.from_array(parameter.as_numpy(value), device).version
        elif may_meet(value.device, device):
            graph = value.uop
        else:
            raise DeviceError(
                f"{parameter} is on {value.device}, but an earlier argument is on {device}. "
                f'Move it with .to("{device}").'
            )
        parameter.check_array(graph.dtype, len(graph.shape))
        self._graphs[position] = graph
        for axis, size in enumerate(graph.shape):
            self._measures[Measure(position, "shape", axis)] = size
        sizes = compiled_sizes(graph.shape)
        return ArrayKind(graph.dtype, sizes, None, position, is_wide=_is_wide(graph))

    def _share_buffer(self, group: list[int]) -> None:
        owner = group[0]
        is_one_array = all(self._args[position] is self._args[owner] for position in group)
        for position in group:
            kind = self._kinds[position]
            assert isinstance(kind, ArrayKind)
            self._kinds[position] = kind._replace(owner=owner)
            if is_one_array:
                continue
            whole, offset, strides = self._args[position].__uop_locate__()
            self._targets[owner], self._graphs[owner] = whole, whole.uop
            self._measures[Measure(position, "extent")] = tensors.product(whole.uop.shape)
            self._measures[Measure(position, "offset")] = offset
            for axis, stride in enumerate(strides):
                self._measures[Measure(position, "strides", axis)] = stride
            self._kinds[position] = kind._replace(
                strides=tuple(1 if stride == 1 else None for stride in strides),
                owner=owner,
                has_offset=True,
                is_wide=kind.is_wide or _is_wide(whole.uop),
            )

    def call(self) -> Any:
        program = self.program
        for position in program.written - self._targets.keys():
            raise TypeError(
                f"{self._parameters[position]} is written by the kernel, so beside Tensors it "
                "must be a Tensor too. Pass uop.asarray(...) of it."
            )
        scalars = [as_node(self._measures[measure]) for measure in program.measures]
        scalars += map(self._scalar, program.scalars)
        self._values = dict(zip(program.variables, scalars, strict=True))
        operands = [self._graphs[position] for position in program.owners]
        for buffer in program.buffers[len(operands) :]:
            operands.append(tensors.expand(UOp.const(0, buffer.dtype), [self._bound(buffer.size)]))
        slots = [slot for slot, buffer in enumerate(program.buffers) if buffer.is_written]
        updated = tensors.call(program.graph, operands, scalars, writes=slots)
        self._versions = dict(enumerate(operands)) | dict(zip(slots, updated, strict=True))

        writes = [
            (self._targets[position], self._checked(self._versions[slot]))
            for slot, position in enumerate(program.owners)
            if slot in slots
        ]
        results = list(self._results(program.result))
        # What nothing would ever read is read now: the log, and checks that guard no output.
        reports = [] if program.log is None else [self._versions[program.log]]
        if program.status is not None and not writes and not results:
            reports.append(self._checked(self._versions[program.status]))
        reads = [value for value in self._args if is_lazy_array(value)]
        wrapped = self._model.__uop_commit__(reads, writes, [*results, *reports])
        for position, report in enumerate(wrapped[len(results) :]):
            words = np.asarray(report)
            if position == 0 and program.log is not None:
                printing.show(words, program.prints)
        return self._nest(program.result, iter(wrapped))

    def _scalar(self, position: int) -> UOp:
        kind, value = self._kinds[position], self._args[position]
        assert isinstance(kind, ScalarKind)
        if is_lazy_scalar(value) and (kind.weak or kind.dtype.is_float):
            return value.__uop_scalar__(kind.dtype)
        convert = self._parameters[position].converter(kind, value)
        return UOp.const(value if convert is None else convert(value), kind.dtype)

    def _bound(self, dim: Dim) -> Dim:
        return as_dim(simplify(substitute(as_node(dim), self._values)))

    def _checked(self, graph: UOp) -> UOp:
        if self.program.status is None:
            return graph
        status = tensors.reshape(self._versions[self.program.status], ())
        return tensors.check(graph, status, self.program.faults)

    def _results(self, result: Result) -> Iterator[UOp]:
        if isinstance(result, Returned):
            shape = list(map(self._bound, result.shape))
            yield self._checked(tensors.reshape(self._versions[result.slot], shape))
        elif isinstance(result, tuple):
            for item in result:
                yield from self._results(item)

    def _nest(self, result: Result, wrapped: Iterator[LazyArray]) -> Any:
        if isinstance(result, Returned):
            return next(wrapped)
        if isinstance(result, ReturnedArgument):
            return self._args[result.position]
        return result and tuple([self._nest(item, wrapped) for item in result])


def _is_wide(graph: UOp) -> bool:
    sizes = (tensors.product(graph.shape), *graph.shape)
    return any(as_node(size).bounds.high > NARROW for size in sizes)
