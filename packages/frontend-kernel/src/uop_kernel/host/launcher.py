"""Runs a program on host arrays of fixed layouts.

All that follows from the layouts is worked out once, so a call only reads addresses and scalars.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import Scalar
from uop.errors import DTypeError
from uop.ir import Ops, UOp, evaluate, substitute
from uop.ir.node import as_node
from uop.plugins import PassContext, registry
from uop.runtime.caches.cache_keys import code_options, disk_cache_for
from uop.runtime.device import Device, HostFunction
from uop.runtime.lookup.variants import Variants
from uop.runtime.planning.kernels import kernel_for
from uop.runtime.profile import ACTIVE, Record
from uop.runtime.running.faults import Failure
from uop.runtime.running.plan import Kernel
from uop.runtime.schedule import KernelCall
from uop.settings import Options
from uop_kernel.host.arguments import HostArguments, address_of
from uop_kernel.library import printing
from uop_kernel.program import Program, Result, Returned, ReturnedArgument
from uop_kernel.specialisation import ScalarKind

_KEPT_BYTES = 512

EXACT_VARIANTS = 1
"""Sets of sizes that are compiled in whatever their work, which shortens the code."""

_Sizes = tuple[Scalar, ...]


class _Family(NamedTuple):
    variants: Variants
    kernels: dict[_Sizes, tuple[Kernel, HostFunction]]
    """The one under no sizes serves them all."""


_families: WeakKeyDictionary[Program, dict[Options, _Family]] = WeakKeyDictionary()


class _Outputs(NamedTuple):
    """The kernel's own buffers, which one call at a time may use."""

    arrays: list[NDArray[Any]]
    addresses: list[int]
    sizes: list[int]


class Launcher:
    def __init__(self, given: HostArguments, options: Options) -> None:
        program = self.program = given.program
        self.options, self._device = options, registry.get_device(options.device)
        self.names = [parameter.name for parameter in given.parameters]
        self.measures: list[Scalar] = [given.measures[measure] for measure in program.measures]
        families = _families.setdefault(program, {})
        family = families.setdefault(options, _Family(Variants(EXACT_VARIANTS), {}))
        self.usage = family.variants.count(tuple(self.measures), partial(_work, given))
        self.is_own = self.usage.is_own
        sizes = tuple(self.measures) if self.is_own else ()
        if sizes not in family.kernels:
            family.kernels[sizes] = _compile(program, sizes, self._device, options)
        self._kernel, self.function = family.kernels[sizes]
        self.scalars: list[tuple[int, Callable[[Any], Scalar] | None]] = []
        for position in program.scalars:
            kind, parameter = given.kinds[position], given.parameters[position]
            assert isinstance(kind, ScalarKind)
            self.scalars.append((position, parameter.converter(kind, given.values[position])))
        self.arrays = [
            (position, given.spans[position].low - address_of(given.values[position]))
            for position in program.owners
        ]
        self.sizes = [high - low for low, high in map(given.spans.__getitem__, program.owners)]
        self.hazards = [
            (a, b, self.sizes[a], self.sizes[b])
            for a, b in itertools.combinations(range(len(self.sizes)), 2)
            if program.buffers[a].is_written or program.buffers[b].is_written
        ]
        self._first = len(program.owners)
        self._status = None if program.status is None else program.status - self._first
        own = [buffer.size for buffer in program.buffers[self._first :]]
        self._is_reusable = all(
            size.op is Ops.CONST and size.arg * 8 <= _KEPT_BYTES for size in own
        )
        self._spare: list[_Outputs] = []
        self.is_bare = not own and program.result is None and not options.debug
        """`function` is all there is to a launch, unless it is being profiled."""

    def run(self, args: Sequence[Any]) -> Any:
        """The call that it was made for."""
        addresses = [address_of(args[position]) + shift for position, shift in self.arrays]
        given = [convert(args[n]) if convert else args[n] for n, convert in self.scalars]
        return self.launch(addresses, [*self.measures, *given], args)

    def launch(self, addresses: list[int], scalars: Sequence[Scalar], args: Sequence[Any]) -> Any:
        """Run on the arguments' buffers, which are known to fit, and read the result."""
        try:
            outputs = self._spare.pop()
        except IndexError:
            outputs = self._allocate(scalars)
        addresses += outputs.addresses
        program, options = self.program, self.options
        times: list[float] | None = [] if options.debug or ACTIVE.get() else None
        self.function(addresses, outputs.sizes, scalars, options, times)
        if times:
            self._record(times[0], sum(outputs.sizes))
        if program.log is not None:
            printing.show(outputs.arrays[program.log - self._first], program.prints)
        if self._status is not None and (failed := outputs.arrays[self._status].item()):
            raise self._error(failed, args)
        result = program.result and self._read(program.result, args, outputs, scalars)
        if self._is_reusable:
            self._spare.append(outputs)
        return result

    def _error(self, number: int, args: Sequence[Any]) -> Exception:
        error = Failure(self.program.faults[number - 1]).report()
        shown = [
            f"{name} of shape {value.shape}" if isinstance(value, np.ndarray) else f"{name}={value}"
            for name, value in zip(self.names, args, strict=True)
            if isinstance(value, np.ndarray | np.generic | int | float)
        ]
        error.add_note(
            f"{self.program.graph.arg.name}() was given: {', '.join(shown) or 'nothing'}"
        )
        return error

    def _evaluate(self, size: UOp, scalars: Sequence[Scalar]) -> int:
        if size.op is Ops.CONST:
            return int(size.arg)
        return int(evaluate(size, dict(zip(self.program.graph.arg.scalars, scalars, strict=True))))

    def _allocate(self, scalars: Sequence[Scalar]) -> _Outputs:
        program, arrays = self.program, []
        for slot, buffer in enumerate(program.buffers[self._first :], self._first):
            make = np.zeros if slot in (program.status, program.log) else np.empty
            arrays.append(make(self._evaluate(buffer.size, scalars), buffer.dtype.numpy))
        sizes = [*self.sizes, *(array.nbytes for array in arrays)]
        return _Outputs(arrays, list(map(address_of, arrays)), sizes)

    def _read(
        self, result: Result, args: Sequence[Any], outputs: _Outputs, scalars: Sequence[Scalar]
    ) -> Any:
        if isinstance(result, Returned):
            array = outputs.arrays[result.slot - self._first]
            if not result.shape:
                return array.item()
            shape = [n if isinstance(n, int) else self._evaluate(n, scalars) for n in result.shape]
            return (array.copy() if self._is_reusable else array).reshape(shape)
        if isinstance(result, ReturnedArgument):
            return args[result.position]
        return result and tuple([self._read(item, args, outputs, scalars) for item in result])

    def _record(self, seconds: float, moved: int) -> None:
        name, source, _ = self._kernel.binary
        for profile in ACTIVE.get():
            profile.launches.append(Record(name, self._device.name, seconds, 0, moved, source))
        if self.options.debug:
            text = f"launch {name:<32} {self._device.name:<8} {seconds * 1e6:10.1f} us"
            print(text, file=sys.stderr)


def _work(given: HostArguments) -> float:
    """A guess from the bytes of the arrays, since what the loops do with them is not known."""
    spans = map(given.spans.__getitem__, given.program.owners)
    return sum(high - low for low, high in spans) / len(given.program.graph.toposort())


def _compile(
    program: Program, sizes: _Sizes, device: Device, options: Options
) -> tuple[Kernel, HostFunction]:
    chosen = code_options(options)
    context = PassContext(device.describe(chosen), chosen)
    require_dtypes(program, device.name, context.device.dtypes)
    known = {x: UOp.const(n, x.dtype) for x, n in zip(program.variables, sizes, strict=False)}
    call = KernelCall(substitute(program.graph, known), (), (), as_node(0), as_node(0))
    kernel = kernel_for(call, device, context, disk_cache_for(options), {})
    writes = [buffer.is_written for buffer in program.buffers]
    scalars = [variable.dtype for variable in program.variables]
    return kernel, device.host_function(kernel.program, writes, scalars)


def require_dtypes(program: Program, device: str, supported: frozenset[dtypes.DType]) -> None:
    if dtypes.float64 not in supported and any(
        node.dtype.scalar is dtypes.float64 for node in program.graph.toposort()
    ):
        raise DTypeError(
            f"{program.graph.arg.name}() computes in float64, which {device} does not have. "
            "Use @uop.kernel(default_float=uop.float32), with float32 arguments."
        )
