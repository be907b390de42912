"""A GPU's primary context, which other libraries share, and the lifetime of what is made in it.

The context is current only inside `with context:`. pycuda aborts the process if a thread ends with
one pushed, and other libraries must find their own as they left it.

A pycuda object frees itself when it is dropped. That fails outside its context in any other thread,
and aborts in a forked child, so none is ever dropped but by an `Owned`.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import itertools
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

from uop.errors import DeviceError
from uop_cuda.driver import Driver

_OUT_OF_MEMORY = 2
_new_key = itertools.count().__next__


class Context:
    def __init__(self, driver: Driver, gpu: Any, name: str) -> None:
        self.pycuda, self.guard, self.name = driver.pycuda, driver.guard, name
        self._primary = gpu.retain_primary_context()
        self.held: dict[int, Any] = {_new_key(): self._primary}
        """The driver's objects. Those that are left at exit are for the driver to free."""
        self.is_finalizing = sys.is_finalizing
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.held))
        atexit.register(self._unwind)

    def __enter__(self) -> Any:
        """Gives the module `pycuda.driver`."""
        self.guard.check()
        try:
            self._primary.push()
        except self.pycuda.Error as error:
            raise self._failure(str(error)) from error
        return self.pycuda

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._primary.pop()
        if isinstance(error, self.pycuda.MemoryError):
            raise self._exhausted(str(error)) from None
        if isinstance(error, self.pycuda.Error):
            raise self._failure(str(error)) from error

    def call(self, function: Any, *arguments: Any) -> Any:
        """Call a function of `cuda.bindings.driver`, for what pycuda lacks."""
        status, *results = function(*arguments)
        if status:
            report = self._exhausted if status == _OUT_OF_MEMORY else self._failure
            raise report(f"{function.__name__} failed with {status.name}")
        return results[0] if results else None

    def keep(self, thing: Any) -> Any:
        """For the life of the process."""
        self.held[_new_key()] = thing
        return thing

    def _exhausted(self, message: str) -> MemoryError:
        return MemoryError(f"{self.name} is out of memory ({message}). Drop some tensors.")

    def _failure(self, message: str) -> DeviceError:
        return DeviceError(
            f"{self.name} failed: {message}. If a kernel faulted, as one with boundscheck=False "
            "can, the driver refuses all further work on this GPU until the process restarts."
        )

    def _unwind(self) -> None:
        """An interrupt may have come between a push and its pop."""
        while not self.guard.is_forked and self.pycuda.Context.get_current() is self._primary:
            self._primary.pop()


class Owned:
    """Holds an object of the driver, and lets go of it inside its context, in whatever thread.

    `release` gets the object first, if dropping it is not enough.
    """

    __slots__ = ("_context", "_key", "_release")

    def __init__(
        self, context: Context, thing: Any, release: Callable[[Any], object] | None = None
    ) -> None:
        self._context, self._key, self._release = context, _new_key(), release
        context.held[self._key] = thing

    @property
    def thing(self) -> Any:
        return self._context.held[self._key]

    def __del__(self) -> None:
        try:
            context, key, release = self._context, self._key, self._release
        except AttributeError:  # Ctrl-C came as it was being made.
            return
        if context.guard.is_forked or context.is_finalizing() or key not in context.held:
            return
        # After a fault nothing can be freed, and the fault is raised at the next use.
        with contextlib.suppress(DeviceError), context:
            if release is not None:
                release(context.held[key])
            del context.held[key]
