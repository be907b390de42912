"""Linked code lasts exactly as long as its library, and its linker as long as any of its own."""

import ctypes
import gc
import sys
import weakref
from pathlib import Path

import pytest

from support.interrupts import interrupt
from uop.errors import CompileError
from uop_llvm import host, jit
from uop_llvm.target import host_target

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SOURCE = "define i32 @f() nounwind {\n  ret i32 7\n}"


@pytest.fixture(scope="module")
def code():
    return jit.emit_object(SOURCE, host_target())


def link(code):
    return jit.link(code, ["f"], {})


def call(library):
    return ctypes.CFUNCTYPE(ctypes.c_int32)(library["f"])()


def is_code(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access = line.split()[:2]
        start, end = (int(x, 16) for x in span.split("-"))
        if start <= address < end:
            return "x" in access
    return False


@on_linux
@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_code_outlives_its_linkers_turn_and_is_unmapped_with_its_library(code, in_a_cycle):
    holder = [link(code)]
    address = holder[0]["f"]
    for _ in range(2 * jit._LIBRARIES_IN_A_LINKER):
        assert call(link(code)) == 7
    assert call(holder[0]) == 7 and is_code(address)
    if in_a_cycle:
        holder.append(holder)
    del holder
    gc.collect()
    assert not is_code(address)


@on_linux
def test_dropped_libraries_leave_no_records_behind(code):
    """One linker for all would keep 4 MiB or more of these."""

    def after(count):
        for _ in range(count):
            link(code)
        return host.memory_in_use()

    before = after(100)
    assert after(600) - before < 1 << 20


def test_a_missing_symbol_is_an_error_that_keeps_nothing(code):
    kept = len(jit._abandoned)
    with pytest.raises(CompileError, match="cannot link"):
        jit.link(code, ["g"], {})
    assert len(jit._abandoned) == kept and call(link(code)) == 7


def test_an_interrupted_call_does_not_keep_its_callers_variables():
    @jit.exclusive
    def interrupted():
        raise KeyboardInterrupt

    def caller(data):
        interrupted()

    alive = weakref.ref(data := {1})
    with pytest.raises(KeyboardInterrupt):
        caller(data)
    del data
    gc.collect()
    assert alive() is None


# One that comes in a finalizer of llvmlite, with no frame of uop below it, is only printed.
@pytest.mark.filterwarnings("ignore:.*ObjectRef.__del__")
@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_ctrl_c_at_any_point_frees_nothing_twice_and_leaves_llvm_free(stride, monkeypatch):
    def compile_link_and_drop():
        link(jit.emit_object(SOURCE, host_target(), optimize=False))

    monkeypatch.setattr(jit, "_LIBRARIES_IN_A_LINKER", 1)
    compile_link_and_drop()
    for point in range(0, interrupt(compile_link_and_drop, -1).points, stride):
        cycle = [interrupt(compile_link_and_drop, point)]
        cycle.append(cycle)  # The collector then finalises the frames' objects in any order.
        del cycle
        gc.collect(1)
        assert not jit._LOCK._is_owned()
    assert call(link(jit.emit_object(SOURCE, host_target()))) == 7
