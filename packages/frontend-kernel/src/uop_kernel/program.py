"""Translates a kernel for one kind of arguments, into a graph and what a caller must know of it.

Buffers come in this order: the arguments', the status, the log, then results. Scalars come in this
order: the measures of the arrays, then the scalar arguments.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.errors import CompileError
from uop.ir import Dim, Fault, Math, Signature, UOp, loops, tensors
from uop.runtime.planning.collector import collector_paused
from uop_kernel.captures import Captures
from uop_kernel.definition import Definition
from uop_kernel.library.printing import LOG_WORDS
from uop_kernel.source import RefusalError
from uop_kernel.specialisation import NARROW, WIDE, ArrayKind, Kind, Measure, ScalarKind
from uop_kernel.translate import arrays
from uop_kernel.translate.builder import LOG, MAX_STATEMENTS, MAX_UNROLLED, STATUS, Builder
from uop_kernel.translate.facts import Facts, RestartError, Topic
from uop_kernel.translate.finishing import finish
from uop_kernel.translate.functions import Call
from uop_kernel.translate.values import (
    INT,
    Number,
    Place,
    Value,
    View,
    describe,
    is_scalar,
    row_major,
)

_MODES = {"default": None, "strict": Math.STRICT, "fast": Math.FAST}
MAX_PARAMETERS = 256
_MAX_PASSES = 200


class Buffer(NamedTuple):
    dtype: DType
    size: UOp
    is_written: bool


@dataclass(frozen=True)
class Returned:
    """A result that fills a buffer. A scalar has no shape."""

    slot: int
    shape: tuple[Dim, ...]


@dataclass(frozen=True)
class ReturnedArgument:
    position: int


Result = Returned | ReturnedArgument | tuple["Result", ...] | None


@dataclass(frozen=True, eq=False)
class Program:
    graph: UOp
    buffers: tuple[Buffer, ...]
    owners: tuple[int, ...]
    """The position of the argument in each of the first buffers."""
    status: int | None
    log: int | None
    measures: tuple[Measure, ...]
    scalars: tuple[int, ...]
    """The positions of the scalar arguments."""
    variables: tuple[UOp, ...]
    result: Result
    faults: tuple[Fault, ...]
    """What each status from 1 stands for."""
    prints: tuple[Any, ...]
    pinned: Mapping[Measure, int]
    """Sizes that were compiled in because the kernel needs them as constants."""
    captures: Captures

    @cached_property
    def written(self) -> frozenset[int]:
        """The owners whose buffers the kernel writes."""
        pairs = zip(self.owners, self.buffers, strict=False)
        return frozenset(position for position, buffer in pairs if buffer.is_written)


@collector_paused
def translate(
    definition: Definition, kinds: Sequence[Kind], sizes: Mapping[Measure, int], math: str
) -> Program:
    """`sizes` has those of the present arguments, in case the kernel needs some as constants."""
    if len(kinds) > MAX_PARAMETERS:
        raise definition.source.error(
            definition.source.definition,
            f"a kernel has at most {MAX_PARAMETERS} parameters, and this one has {len(kinds)}",
            "Stack some of them into one array.",
        )
    facts = Facts()
    for _ in range(_MAX_PASSES):
        facts.has_changed = False
        attempt = _Pass(definition, kinds, sizes, facts)
        try:
            result = attempt.run()
        except (RestartError, CompileError):
            # Otherwise the error may come of what was not yet known.
            if not facts.has_changed or attempt.is_too_long:
                raise
        except RecursionError:
            break
        else:
            if not facts.has_changed:
                return attempt.program(result, _MODES[math])
    raise definition.source.error(
        definition.source.definition,
        "this kernel is too deeply nested, or too long, to translate",
        "Split it into smaller kernels.",
    )


class _Pass:
    def __init__(
        self,
        definition: Definition,
        kinds: Sequence[Kind],
        sizes: Mapping[Measure, int],
        facts: Facts,
    ) -> None:
        assert definition.settings is not None
        self._definition, self._kinds, self._sizes = definition, kinds, sizes
        self._names = list(definition.signature.parameters)
        self._builder, self._captures = Builder(facts, definition.settings), Captures()
        self._builder.source = definition.source
        self._builder.syntax = definition.source.definition
        self._measures: dict[Measure, UOp] = {}
        self._scalars: dict[int, UOp] = {}
        self._pinned: dict[Measure, int] = {}
        self._owners: dict[int, Place] = {}
        self._views: dict[View, int] = {}

    @property
    def is_too_long(self) -> bool:
        return self._builder.statements > MAX_STATEMENTS

    def run(self) -> Result:
        builder, definition = self._builder, self._definition
        call, syntax = Call(builder, self._captures, definition, None), definition.source.definition
        arguments = {}
        for position, (name, kind) in enumerate(zip(self._names, self._kinds, strict=True)):
            if isinstance(kind, ArrayKind):
                value = self._array(position, kind)
                self._views.setdefault(value, position)
                arguments[name] = call.conform(value, definition.annotations.get(name), name)
            elif isinstance(kind, ScalarKind):
                arguments[name] = self._scalar(position, kind)
            else:
                arguments[name] = call.at(syntax, call.capture, kind.value)
        for key, dtype, size in ((STATUS, dtypes.int32, 1), (LOG, dtypes.int64, LOG_WORDS)):
            if builder.facts.get(Topic.USED, key):
                builder.own_buffer(key, dtype, size)
        value = call.run(arguments)
        returns = [node for node in ast.walk(syntax) if isinstance(node, ast.Return)]
        return call.at(returns[-1] if returns else syntax, self._result, value)

    def _measure(self, measure: Measure, low: int, high: int) -> UOp:
        axis = f"[{measure.axis}]" if measure.name in ("shape", "strides") else ""
        name = f"{self._names[measure.position]}.{measure.name}{axis}"
        self._measures[measure] = UOp.variable(name, low, high)
        return self._measures[measure]

    def _size(self, measure: Measure, limit: int) -> Dim:
        if self._builder.facts.get(Topic.PINNED, measure):
            self._pinned[measure] = self._sizes[measure]
            return self._sizes[measure]
        variable = self._measure(measure, 0, limit)
        if self._sizes.get(measure, limit) <= MAX_UNROLLED:
            self._builder.fixable[variable].append((Topic.PINNED, measure))
        return variable

    def _array(self, position: int, kind: ArrayKind) -> View:
        limit = WIDE if kind.is_wide else NARROW
        shape = tuple(
            self._size(Measure(position, "shape", axis), limit) if size is None else size
            for axis, size in enumerate(kind.sizes)
        )
        strides = row_major(shape)
        if kind.strides is not None:
            low = -limit if kind.has_offset else 0
            strides = tuple(
                self._measure(Measure(position, "strides", axis), low, limit) if n is None else n
                for axis, n in enumerate(kind.strides)
            )
        if kind.owner == position:
            extent = tensors.product(shape)
            if kind.strides is not None:
                extent = self._measure(Measure(position, "extent"), 0, limit)
            self._owners[position] = self._builder.add_buffer(
                ("argument", position), kind.dtype, extent
            )
        offset = self._measure(Measure(position, "offset"), 0, limit) if kind.has_offset else 0
        return View(self._owners[kind.owner], shape, strides, offset)

    def _scalar(self, position: int, kind: ScalarKind) -> Number:
        name = self._names[position]
        if kind.is_natural:
            self._scalars[position] = UOp.variable(name, 0, NARROW)
        else:
            self._scalars[position] = UOp.variable(name, dtype=kind.dtype)
        is_int = kind.weak and kind.dtype.is_integer
        return Number(self._scalars[position].cast(INT.dtype if is_int else kind.dtype), kind.weak)

    def _result(self, value: Value) -> Result:
        builder = self._builder
        if value is None:
            return None
        if type(value) is tuple:
            return tuple(map(self._result, value))
        if isinstance(value, View) and value in self._views:
            return ReturnedArgument(self._views[value])
        if isinstance(value, View) and value.place in builder.buffers[len(self._owners) :]:
            is_whole = loops.memory_of(builder.version(value.place)).src[0] is _size_of(value)
            if is_whole and value.offset == 0 and value.strides == row_major(value.shape):
                return Returned(builder.buffers.index(value.place), value.shape)
        if not (is_scalar(value) or (isinstance(value, View) and arrays.is_small(value))):
            raise RefusalError(
                f"a kernel cannot return {describe(value)}",
                "Return numbers, tuples, or whole arrays. `.copy()` makes one of a view.",
            )
        shape, items = arrays.elements_of(builder, value)
        dtype = value.place.dtype if shape else arrays.stored(builder.scalars.common(items).dtype)
        if not shape and type(value) is int and value > dtypes.int64.max:
            dtype = dtypes.uint64
        place = builder.add_buffer(builder.new_key(), dtype, len(items))
        for at, item in enumerate(items):
            node = builder.scalars.node(item, dtype)
            arrays.store(builder, View(place, (), (), at), (), node)
        return Returned(len(builder.buffers) - 1, shape)

    def program(self, result: Result, mode: Math | None) -> Program:
        builder = self._builder
        variables = (*self._measures.values(), *self._scalars.values())
        names = tuple(variable.arg.name for variable in variables)
        signature = Signature(self._definition.source.code.co_name, len(builder.buffers), names)
        buffers, versions = [], []
        for place in builder.buffers:
            version = builder.version(place)
            buffers.append(
                Buffer(place.dtype, loops.memory_of(version).src[0], version is not place.first)
            )
            versions += [version] if buffers[-1].is_written else []
        slots = {place.key: slot for slot, place in enumerate(builder.buffers)}
        return Program(
            graph=loops.renumber(finish(UOp.sink(*versions, arg=signature), mode)),
            buffers=tuple(buffers),
            owners=tuple(self._owners),
            status=slots.get(STATUS),
            log=slots.get(LOG),
            measures=tuple(self._measures),
            scalars=tuple(self._scalars),
            variables=variables,
            result=result,
            faults=tuple(builder.faults),
            prints=tuple(builder.prints),
            pinned=self._pinned,
            captures=self._captures,
        )


def _size_of(view: View) -> UOp:
    size = tensors.product(view.shape)
    return size if isinstance(size, UOp) else UOp.const(size)
