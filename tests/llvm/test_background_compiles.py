"""LLVM compiles one kernel in a second thread while the next is lowered."""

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
