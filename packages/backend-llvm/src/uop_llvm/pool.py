"""Compiles and loads `pool.ll`, the native thread pool, once for each of the devices `cpu:N`."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from pathlib import Path

from uop.ranks import world
from uop.runtime.caches.cache_keys import disk_cache_for
from uop.runtime.caches.disk_cache import digest
from uop.settings import current_options
from uop_llvm import crashes, host, jit
from uop_llvm.target import Target, host_target

MAX_THREADS = 1024
PARALLEL = "uop.parallel"
_REPLAY = "uop.replay"
_FORGET_WORKERS = "uop.forget_workers"


class Pool:
    def __init__(self, library: jit.Library, share_of_cores: float) -> None:
        self.parallel: int = library[PARALLEL]
        """The address of the function that kernels hand their parallel loops to."""
        # Bytes pass as a pointer by default, which is quicker than through a declared type.
        self.replay: Callable[[bytes], int] = ctypes.CFUNCTYPE(ctypes.c_int64)(library[_REPLAY])
        """Runs the batch that a frame names, without the GIL."""
        self.cores = max(1, int(host.usable_cores() * share_of_cores + 1e-9))
        os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library[_FORGET_WORKERS]))


@jit.exclusive
@cache
def _library(index: int) -> jit.Library:
    """It is never dropped, since workers are inside this code until the process ends."""
    return jit.link(_pool_code(), (PARALLEL, _REPLAY, _FORGET_WORKERS, *crashes.EXPORTS), {})


@cache
def _pool_code() -> bytes:
    target = host_target()
    source, disk = pool_source(target), disk_cache_for(current_options())
    key = digest("pool", source, target.description.target)
    if disk is not None and (entry := disk.load(key)) is not None:
        return entry[1][0]
    # The pool waits on memory, not on instructions, so the quickest compile is the best.
    code = jit.emit_object(source, target, optimize=False)
    if disk is not None:
        disk.store(key, None, [code])
    return code


def pool_source(target: Target) -> str:
    pause = "llvm.x86.sse2.pause()" if target.is_x86 else "llvm.aarch64.isb(i32 15)"
    return f"""{Path(__file__).with_suffix(".ll").read_text()}
{crashes.source(target)}
@members = internal global [{MAX_THREADS} x %Member] zeroinitializer, align 128
@monotonic_clock = internal constant i32 {time.CLOCK_MONOTONIC}

define internal void @relax() nounwind {{
  call void @{pause}
  ret void
}}
"""


def the_pool(index: int = 0) -> Pool:
    """The pool that every instance of one device shares. Each has workers of its own."""
    return _start(index, world().share_of_cores)  # Other ranks are awaited outside the lock.


@jit.exclusive
@cache
def crash_labels() -> crashes.Labels:
    """The one table of kernels' names. The first call installs the handler that reads it."""
    return crashes.watch(_library(0))


@cache
def start_pool() -> None:
    """Compile it on another core, while this thread runs the passes for its first kernel.

    That thread does nothing else: the ranks must be joined by one of the program's own.
    """

    def attempt() -> None:
        with suppress(Exception):  # It is raised again where the pool is needed.
            _library(0)

    in_these_options = partial(copy_context().run, attempt)
    with suppress(RuntimeError):  # No thread can start now.
        threading.Thread(target=in_these_options, name="uop: compiling the pool").start()


@jit.exclusive
@cache
def _start(index: int, share_of_cores: float) -> Pool:
    return Pool(_library(index), share_of_cores)
