"""`@uop.kernel`: finds the compiled form that fits the arguments of a call.

A call on NumPy arrays whose layouts have been seen before costs one dictionary look-up here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import attrgetter
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from uop import dtypes
from uop.errors import DTypeError
from uop.ir import UOp
from uop.runtime.arrays import is_lazy_array
from uop.settings import Options, current_options
from uop_kernel.annotations import Const
from uop_kernel.captures import snapshot
from uop_kernel.definition import Definition
from uop_kernel.host.arguments import HostArguments
from uop_kernel.host.launcher import Launcher
from uop_kernel.host.shortcuts import AGAIN, entry_of, repeat_of
from uop_kernel.lazy import LazyArguments
from uop_kernel.program import Program, translate
from uop_kernel.specialisation import NARROW, Kind, Measure
from uop_kernel.translate.builder import Settings

_MAX_REMEMBERED = 512
"""Launchers, and kinds of arguments, that one kernel keeps."""
_REPEATS_FOR_SHORTCUT = 16
_UNKNOWN: Any = None, None
_NUMBER_TYPES = frozenset({bool, float, *(dtype.numpy.type for dtype in dtypes.TENSOR_DTYPES)})


class Kernel:
    """A function that is compiled at its first call with each kind of arguments."""

    def __init__(self, function: FunctionType, settings: Settings) -> None:
        functools.update_wrapper(self, function)
        self.python: Callable[..., Any] = function
        """The function itself, which plain Python can run, and a debugger step through."""
        self._start(Definition(function, settings))

    def _start(self, definition: Definition) -> None:
        self.definition = definition
        self._arity = len(definition.signature.parameters)
        self._constants: list[int] = []
        self._launchers: dict[Hashable, tuple[Launcher, Callable[..., Any]]] = {}
        self._programs: dict[Hashable, list[Program]] = {}
        self._latest: Launcher | None = None
        self._repeats = 0
        self._entry: Callable[..., Any] = self._call

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **keywords: Any) -> Any: ...

    else:
        __call__ = property(attrgetter("_entry"))  # A method would be one more frame at each call.

    def _call(self, /, *args: Any, **keywords: Any) -> Any:
        if keywords or len(args) != self._arity:
            args = self._bind(args, keywords)
        options = current_options()
        key: list[object] = [id(options)]  # A launcher keeps its options alive.
        for value in args:
            kind = type(value)
            if kind is np.ndarray:
                key += (value.dtype, value.shape, value.strides, value.flags.num)
            elif kind is int:
                key.append(0 <= value <= NARROW)
            elif kind in _NUMBER_TYPES or issubclass(kind, np.ndarray):
                key.append(kind)
            else:
                key.append(snapshot(value))
        for position in self._constants:
            key.append(snapshot(args[position]))
        launcher, repeat = self._launchers.get(layouts := tuple(key)) or _UNKNOWN
        if launcher is not None and (result := repeat(*args)) is not AGAIN:
            self._repeats = self._repeats + 1 if launcher is self._latest else 0
            self._latest = launcher
            if self._repeats == _REPEATS_FOR_SHORTCUT and not self._constants:
                self._entry = entry_of(launcher, args, self._call)
            return result
        return self._call_afresh(args, options, layouts)

    def _call_afresh(self, args: tuple[Any, ...], options: Options, layouts: Hashable) -> Any:
        if self._prepare():
            return self(*args[: self.python.__code__.co_argcount], **self._keyword_only(args))
        if any(map(is_lazy_array, args)):
            return LazyArguments(self.definition, args, self._program).call()
        given = HostArguments(self.definition, args, self._program)
        launcher = Launcher(given, options)
        if given.is_plain:
            if len(self._launchers) >= _MAX_REMEMBERED:
                self._launchers.clear()
            self._launchers[layouts] = launcher, repeat_of(launcher)
        result = launcher.run(given.values)
        given.copy_back()
        return result

    def _prepare(self) -> bool:
        """Read what can wait for the first call. Says whether that changes the key of a call."""
        definition, function = self.definition, self.definition.source.function
        if function.__code__ is not definition.source.code:  # A notebook has reloaded it.
            self._start(Definition(function, definition.settings))
            return True
        annotations = map(definition.annotations.get, definition.signature.parameters)
        constants = [n for n, annotation in enumerate(annotations) if isinstance(annotation, Const)]
        is_new, self._constants = constants != self._constants, constants
        return is_new

    def _keyword_only(self, args: tuple[Any, ...]) -> dict[str, Any]:
        pairs = list(zip(self.definition.signature.parameters, args, strict=True))
        return dict(pairs[self.python.__code__.co_argcount :])

    def _bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self.definition.signature.bind(*args, **keywords)
        except TypeError as error:
            raise TypeError(f"{self.python.__name__}(): {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _program(self, kinds: Sequence[Kind], sizes: Mapping[Measure, int]) -> Program:
        math = current_options().math
        key = (math, *kinds)
        programs = [x for x in self._programs.get(key, ()) if x.captures.are_current()]
        for program in programs:
            if all(sizes.get(measure) == size for measure, size in program.pinned.items()):
                return program
        program = translate(self.definition, kinds, sizes, math)
        if len(self._programs) >= _MAX_REMEMBERED:
            self._programs.clear()
        self._programs[key] = [*programs, program]
        return program

    def graph(self, /, *args: Any, **keywords: Any) -> UOp:
        """The loop-level graph that a call with these arguments runs, before any pass."""
        self._prepare()
        args = self._bind(args, keywords)
        arguments = LazyArguments if any(map(is_lazy_array, args)) else HostArguments
        return arguments(self.definition, args, self._program).program.graph

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.python.__qualname__

    def __repr__(self) -> str:
        return f"<kernel {self.python.__qualname__}>"


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *, default_float: object = ..., boundscheck: bool = ..., wraparound: bool = ...
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    default_float: object = dtypes.float64,
    boundscheck: bool = True,
    wraparound: bool = True,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Compile a function of loops over arrays.

    `default_float` holds Python's floats. Without `boundscheck`, an index out of range is undefined
    behaviour, and without `wraparound`, a negative index is out of range.
    """
    dtype = dtypes.float64 if default_float is float else dtypes.as_dtype(default_float)
    if dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"default_float must be uop.float32 or uop.float64, not {dtype}")
    settings = Settings(dtype, bool(boundscheck), bool(wraparound))

    def decorate(function: Callable[..., Any]) -> Kernel:
        function = function.python if isinstance(function, Kernel) else function
        if not isinstance(function, FunctionType):
            raise TypeError(f"uop.kernel takes a function that `def` made, not {function!r}")
        return Kernel(function, settings)

    return decorate if function is None else decorate(function)
