"""Lays out the arrays of one call: which buffer holds each, at what offset and with what strides.

Arrays whose bytes may overlap share a buffer if the kernel writes any of them, so that its reads
and writes keep their order. One that cannot be addressed in whole elements goes through a copy.
"""

from __future__ import annotations

import ctypes
import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from uop import dtypes
from uop_kernel.definition import Definition
from uop_kernel.parameters import FindProgram, compiled_sizes, parameters_of
from uop_kernel.program import Program
from uop_kernel.specialisation import NARROW, ArrayKind, Kind, Measure

Array = NDArray[Any]


def _find_addresses() -> Sequence[int] | None:
    """NumPy's C interface puts the address of an array's data right after the object's header.

    Reading it there is many times quicker than `array.ctypes.data`.
    """
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_size_t) != 8:
        return None
    words: Any = (ctypes.c_size_t * 2**57).from_address(object.__basicsize__)
    probe = np.empty(1)
    return words if words[id(probe) >> 3] == probe.ctypes.data else None


ADDRESSES = _find_addresses()
"""The address of the data of an array `a` is at `id(a) >> 3`, unless this is `None`."""


def address_of(array: Array) -> int:
    return array.ctypes.data if ADDRESSES is None else ADDRESSES[id(array) >> 3]


class Span(NamedTuple):
    low: int
    high: int

    def meets(self, other: Span) -> bool:
        return self.low < other.high and other.low < self.high


class HostArguments:
    def __init__(self, definition: Definition, args: Sequence[Any], find: FindProgram) -> None:
        self.parameters, self.values = parameters_of(definition), list(args)
        self.is_plain = True
        """Any arguments of the same types and layouts that do not overlap can be run alike."""
        self.kinds: dict[int, Kind] = {}
        self.measures: dict[Measure, int] = {}
        self.spans: dict[int, Span] = {}
        """The bytes of each buffer, by the position of its first argument."""
        self._originals: dict[int, Array] = {}
        self._given: dict[int, Array] = {}
        for position, (parameter, value) in enumerate(zip(self.parameters, args, strict=True)):
            if parameter.takes_as_array(value):
                self._add_array(position, value)
                continue
            self.kinds[position] = parameter.kind_of(value)
        self.program = self._find([[position] for position in self._given], find)
        self._written = self.program.written
        for position in self._written:
            if not self._given[position].flags.writeable:
                raise ValueError(
                    f"{self.parameters[position]} is read-only, but the kernel writes it. "
                    "Pass a writable array, such as a copy."
                )
        groups = self._groups()
        if not self.is_plain:
            self.program = self._find(groups, find)

    def _add_array(self, position: int, value: Any) -> None:
        parameter = self.parameters[position]
        array = parameter.as_numpy(value)
        self.is_plain &= array is value
        parameter.check_array(dtypes.as_dtype(array.dtype), array.ndim)
        self._given[position] = self.values[position] = array
        is_whole = all(stride % array.itemsize == 0 for stride in array.strides)
        if not (is_whole and array.flags.aligned and array.dtype.isnative):
            self._stage(position)

    def _stage(self, position: int) -> None:
        array = self._originals[position] = self._given[position]
        self.values[position] = np.array(array, array.dtype.newbyteorder("="), order="C")
        self.is_plain = False

    def copy_back(self) -> None:
        for position in self._written & self._originals.keys():
            self._originals[position][...] = self.values[position]

    def _groups(self) -> list[list[int]]:
        """The arguments of each buffer."""
        groups = {position: [position] for position in self._given}
        for a, b in itertools.combinations(self._given, 2):
            x, y = self._given[a], self._given[b]
            if self._written.isdisjoint((a, b)) or not _span(x).meets(_span(y)):
                continue
            self.is_plain = False
            is_staged = not self._originals.keys().isdisjoint((a, b))
            if is_staged or x.dtype != y.dtype or (address_of(x) - address_of(y)) % x.itemsize:
                if np.shares_memory(x, y):
                    raise ValueError(
                        f"{self.parameters[a]} and `{self.parameters[b].name}` share memory that "
                        "the kernel writes, but not as elements of one dtype. Pass a copy of one."
                    )
                self._stage_apart()
                return [[position] for position in self._given]
            merged = sorted({*groups[a], *groups[b]})
            groups |= dict.fromkeys(merged, merged)
        return [group for position, group in groups.items() if group[0] == position]

    def _stage_apart(self) -> None:
        """For fields of one record, whose bytes alternate: each that is written is copied."""
        for a, b in itertools.permutations(self._given, 2):
            if a in self._written and np.shares_memory(self._given[a], self._given[b]):
                raise ValueError(
                    f"{self.parameters[a]} and `{self.parameters[b].name}` share memory that the "
                    "kernel writes, among arrays of other dtypes. Pass a copy of one."
                )
        for position in self._written - self._originals.keys():
            self._stage(position)

    def _find(self, groups: list[list[int]], find: FindProgram) -> Program:
        self.spans = {}
        for group in groups:
            spans = [_span(self.values[position]) for position in group]
            whole = Span(min(span.low for span in spans), max(span.high for span in spans))
            self.spans[group[0]] = whole
            for position in group:
                self.kinds[position] = self._lay_out(position, group, whole)
        return find([self.kinds[position] for position in range(len(self.values))], self.measures)

    def _lay_out(self, position: int, group: list[int], whole: Span) -> ArrayKind:
        array: Array = self.values[position]
        extent = (whole.high - whole.low) // array.itemsize
        steps = zip(array.shape, array.strides, strict=True)
        strides = [stride // array.itemsize if size > 1 else 0 for size, stride in steps]
        if array.size == 0:
            strides = [0] * array.ndim
        offset = (address_of(array) - whole.low) // array.itemsize
        self.measures |= {Measure(position, "extent"): extent, Measure(position, "offset"): offset}
        for axis, (size, stride) in enumerate(zip(array.shape, strides, strict=True)):
            self.measures[Measure(position, "shape", axis)] = size
            self.measures[Measure(position, "strides", axis)] = stride
        is_contiguous = array.flags.c_contiguous and len(group) == 1
        return ArrayKind(
            dtypes.as_dtype(array.dtype),
            compiled_sizes(array.shape),
            None if is_contiguous else tuple(1 if stride == 1 else None for stride in strides),
            owner=group[0],
            has_offset=offset != 0,
            is_wide=max((extent, *array.shape)) > NARROW,
        )


def _span(array: Array) -> Span:
    return Span(*byte_bounds(array)) if array.size else Span(address_of(array), address_of(array))
