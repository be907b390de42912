"""LLVM compiles one kernel in a second thread while the next is lowered."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest

import uop
from uop.errors import CompileError
from uop_llvm import jit
from uop_llvm.target import host_target

SOURCE = "define i32 @f() {\n  ret i32 7\n}"


def test_the_code_is_what_a_plain_compile_gives():
    waits = [jit.begin_object(SOURCE, host_target()) for _ in range(3)]
    assert {wait() for wait in waits} == {jit.emit_object(SOURCE, host_target())}


def test_a_bad_module_is_refused_in_the_calling_thread():
    with pytest.raises(CompileError, match="refused"):
        jit.begin_object(SOURCE.replace("i32 7", "i64 7"), host_target())


def test_every_kernel_of_a_plan_but_the_last_overlaps(monkeypatch):
    begun, begin = [], jit.begin_object
    monkeypatch.setattr(jit, "begin_object", lambda *given: begun.append(1) or begin(*given))
    array = np.arange(37, dtype=np.int16)
    with uop.options(threads=2):
        first = (uop.asarray(array) * 77).contiguous()
        second = (first[::-1] ^ 75).contiguous()
        result = (second[1:] - second[:-1] + 73).numpy()
    np.testing.assert_array_equal(result, np.diff((array * 77)[::-1] ^ 75) + 73)
    assert len(begun) == 2


@pytest.mark.parametrize("compile_", [jit.emit_object, jit.begin_object, jit.emit_assembly])
def test_an_interrupt_as_the_lock_is_taken_leaves_llvm_to_other_threads(compile_):
    target, pending = host_target(), [KeyboardInterrupt]

    def interrupt():
        if pending:
            raise pending.pop()

    def is_free():
        lock = llvm.ffi.lib._lock._lock
        return lock.acquire(timeout=10) and lock.release() is None

    jit.emit_object(SOURCE, target)
    llvm.ffi.register_lock_callback(interrupt, tuple)
    try:
        with pytest.raises(KeyboardInterrupt):
            compile_(SOURCE, target)
    finally:
        llvm.ffi.unregister_lock_callback(interrupt, tuple)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(is_free).result()


JOINING = """
import threading
import uop
from uop_llvm import pool

world, callers = pool.world, set()
pool.world = lambda: callers.add(threading.current_thread().name) or world()
x = uop.asarray([1, 2])
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join()
print((x * 3).tolist(), *callers)
"""


def test_the_thread_that_compiles_the_pool_does_not_join_the_ranks():
    """It would race the program's own `uop.world()`, which could then find itself alone."""
    output = subprocess.check_output([sys.executable, "-c", JOINING], text=True)
    assert output == "[3, 6] MainThread\n"
