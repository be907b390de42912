"""From LLVM IR to machine code, and from machine code to addresses in this process.

Everything here may be called from any thread, and in a child that was forked at any moment.
"""

from __future__ import annotations

import itertools
import os
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import llvmlite.binding as llvm

from uop.errors import CompileError
from uop.runtime.exits import native_calls
from uop_llvm.finalizers import when_dropped
from uop_llvm.target import Target, host_target

P = ParamSpec("P")
R = TypeVar("R")

_LOCK = llvm.ffi.lib._lock._lock
"""The reentrant lock that llvmlite takes for each call. A second lock could deadlock with it."""

# A fork waits for LLVM to be idle, or the child would inherit it locked and half updated.
os.register_at_fork(
    before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
)

_LIBRARIES_IN_A_LINKER = 32
"""A linker keeps 9 KB for each library that it has ever had, so a new one takes over in time."""
_library_numbers = itertools.count()
_abandoned: list[object] = []
"""The variables of calls that were cut short, which are never to be finalised."""


def exclusive(function: Callable[P, R]) -> Callable[P, R]:
    """Run it while no other thread is in LLVM, and leave the lock free however it ends.

    llvmlite takes and releases the lock in Python, where Ctrl-C can come between the two. It can
    also come between freeing an object and noting that, so what it cuts short is never finalised.
    """

    @wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> R:
        was_held = _LOCK._is_owned()
        try:
            with native_calls, _LOCK:
                return function(*args, **kwargs)
        except CompileError:
            raise
        except BaseException as error:  # A signal's handler may raise anything.
            for frame, _ in itertools.islice(traceback.walk_tb(error.__traceback__), 1, None):
                _abandoned.extend(frame.f_locals.values())
            raise
        finally:
            while not was_held and _LOCK._is_owned():
                _LOCK.release()

    return locked


class Library:
    """Linked code, which is freed when the last reference goes."""

    def __init__(self, tracker: Any, exports: Iterable[str]) -> None:
        self._addresses: dict[str, int] = {name: tracker[name] for name in exports}
        when_dropped(self, exclusive(tracker.close))

    def __getitem__(self, symbol: str) -> int:
        """The address of an exported symbol."""
        return self._addresses[symbol]


@exclusive
def emit_object(source: str, target: Target, *, optimize: bool = True) -> bytes:
    """Machine code for a module.

    No IR passes run: the source is already simplified and vectorised, and the code generator does
    its own strength reduction of loops, scheduling and hoisting.
    """
    with _module(source, target) as module:
        return bytes(_machine(target, optimize).emit_object(module))


@exclusive
def begin_object(source: str, target: Target) -> Callable[[], bytes]:
    """`emit_object` in another thread, and a function that waits for its result.

    That thread would wait for the GIL after each call into LLVM, so the short ones are made here.
    They also wait for the module before, so that only one or two are alive.
    """
    cleanup = ExitStack()
    module, machine = cleanup.enter_context(_module(source, target)), _machine(target, True)
    results: list[bytes] = []

    @exclusive
    def emit() -> None:
        with suppress(CompileError), cleanup:
            results.append(bytes(machine.emit_object(module)))

    thread = threading.Thread(target=emit, name="uop: compiling a kernel")
    try:
        thread.start()
    except RuntimeError:  # No thread can start now.
        emit()

    def finish() -> bytes:
        if thread.ident is not None:
            thread.join()
        return results[0] if results else emit_object(source, target)  # It raises the error here.

    return finish


@exclusive
def emit_assembly(source: str, target: Target) -> str:
    """The text of the code that `emit_object` gives."""
    with _module(source, target) as module:
        return str(_machine(target, True).emit_assembly(module))


@exclusive
def link(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    """Load an object as a library of its own, so that its symbols clash with no other's."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    number = next(_library_numbers)
    linker = _linker(number // _LIBRARIES_IN_A_LINKER)
    try:
        return Library(builder.link(linker, f"uop{number}"), exports)
    except RuntimeError as error:
        raise CompileError(f"LLVM cannot link a kernel: {error}") from error


@contextmanager
def _module(source: str, target: Target) -> Iterator[Any]:
    # A context of its own takes the module's types and constants with it when it goes.
    try:
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple = target.triple
            module.data_layout = _data_layout(target)
            module.verify()  # The code generator would abort the process instead.
            yield module
    except RuntimeError as error:
        raise CompileError(f"LLVM refused a kernel: {error}") from error


@cache
def _machine(target: Target, optimize: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=target.feature_string,
        opt=2 if optimize else 0,
        reloc="pic",
        codemodel="small",
    )


@cache
def _data_layout(target: Target) -> str:
    return str(_machine(target, False).target_data)


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """Inside LLVM each library shares in its linker, which so lasts until the last one goes."""
    # JITLink keeps a library's sections together, which the small code model relies on.
    return llvm.create_lljit_compiler(
        _machine(host_target(), False), use_jit_link=True, suppress_errors=True
    )
