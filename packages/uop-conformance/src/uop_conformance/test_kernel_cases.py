"""Kinds of fault that compilers of Python loops are known for."""

# A kernel's annotations may be dtypes, which are values.
# mypy: disable-error-code="valid-type, return-value"

from __future__ import annotations

import importlib
import math
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import uop
from uop.runtime.device import Device
from uop_conformance.comparisons import agree
from uop_conformance.random_kernels import define


def test_a_literal_keeps_its_precision() -> None:
    @uop.kernel
    def f() -> uop.float64:
        return 0.3

    assert f() == 0.3


def test_a_returned_scalar_keeps_its_value_and_sign() -> None:
    @uop.kernel
    def f() -> tuple[uop.uint64, uop.int8, uop.int32, uop.float16, bool]:
        return 2**64 - 1, -1, 2.7, -0.0, 3

    found = f()
    assert found == (2**64 - 1, -1, 2, 0.0, True)
    assert [type(x) for x in found] == [int, int, int, float, bool]
    assert math.copysign(1, found[3]) == -1


def test_an_early_return_stops_the_search() -> None:
    @uop.kernel
    def first(a: Any) -> Any:
        for i in range(len(a)):
            if a[i] > 10:
                return i
        return -1

    assert (first(np.arange(20)), first(np.arange(5))) == (11, -1)


def test_a_loop_variable_outlives_its_loop_and_can_be_reused() -> None:
    def f(a: Any) -> Any:
        for i in range(5):
            a[i] = 1
        last = i
        for i in range(len(a) - 9):
            a[i] = 2
        kept = i
        for i in uop.parallel(len(a)):
            a[i] += last
        return last, kept

    assert agree(f, np.zeros(8)) == (4, 4)
    assert agree(f, np.zeros(11)) == (4, 1)


def test_a_parallel_maximum_of_negative_numbers_is_the_largest() -> None:
    @uop.kernel
    def largest(a: Any) -> Any:
        m = -math.inf
        for i in uop.parallel(len(a)):
            m = max(m, a[i])
        return m

    assert largest(-np.arange(3, 300, dtype=np.float32)) == -3
    assert largest(np.zeros(0, np.float32)) == -math.inf


def test_and_does_not_evaluate_what_it_guards() -> None:
    @uop.kernel
    def f(a: Any, i: Any) -> Any:
        return i < len(a) and a[i] > 0

    assert [f(np.ones(3), i) for i in (2, 3)] == [True, False]


def test_ranges_of_run_time_steps_are_pythons() -> None:
    def f(start: Any, stop: Any, step: Any) -> Any:
        count = total = 0
        for i in range(start, stop, step):
            count, total = count + 1, total * 3 + i
        return count, total

    kernel = uop.kernel(f)
    for bounds in [(9, -3, -4), (5, 2, 1), (2, 5, -1), (2, 9, 3), (2, 8, 3), (4, 4, -2)]:
        agree(kernel, *bounds)
    with pytest.raises(ValueError, match="step of a range must not be 0"):
        kernel(0, 3, 0)


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a, a),
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[:-1], a[1:]),
        lambda a: (a[::-1], a),
        lambda a: (a[::2], a[1::2]),
    ],
)
def test_overlapping_arguments_behave_as_in_python(views: Callable[[Any], Any]) -> None:
    @uop.kernel
    def f(to: Any, source: Any) -> Any:
        for i in range(len(to)):
            before = source[i]
            to[i] = before + 1
            to[i] += source[i] * 10 % 97

    ours, theirs = np.arange(40), np.arange(40)
    f(*(view.copy() for view in views(ours)))
    f(views(ours.copy())[0], views(ours.copy())[1])  # The same layouts, but apart.
    f(*views(ours))
    f.python(*views(theirs))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "view",
    [lambda a: a.T, lambda a: a[::-1, ::-1], lambda a: a[1::2, 2:], lambda a: a[:, 3:4]],
)
def test_any_layout_is_written_in_place(view: Callable[[Any], Any]) -> None:
    @uop.kernel
    def f(a: Any) -> Any:
        for i, j in uop.parallel(a.shape[0], a.shape[1]):
            a[i, j] = a[i, j] * 100 + i * 10 + j

    ours, theirs = np.arange(63.0).reshape(7, 9), np.arange(63.0).reshape(7, 9)
    f(view(ours))
    f.python(view(theirs))
    np.testing.assert_array_equal(ours, theirs)


def test_a_second_parallel_loop_sees_all_of_the_first(device: Device) -> None:
    @uop.kernel
    def f(b: Any, c: Any) -> Any:
        n = len(b)
        for i in uop.parallel(n):
            b[i] = i
        for i in uop.parallel(n):
            c[i] = b[n - 1 - i]

    n = 50 if device.name == "interp" else 300_001
    b, c = np.zeros(n, np.int32), np.zeros(n, np.int32)
    f(b, c)
    np.testing.assert_array_equal(c, np.arange(n)[::-1])


def test_a_changed_global_is_used_by_the_next_call() -> None:
    settings = types.SimpleNamespace(shift=1)
    f = define(
        "@uop.kernel\ndef f(x):\n"
        "    return helper(x) * SCALE + settings.shift + TABLE[1] + VECTOR[0] + abs(0)\n",
        helper=define("def f(x):\n    return x\n"),
        SCALE=2,
        settings=settings,
        TABLE=[0, 0],
        VECTOR=np.zeros(2),
    )
    names = f.python.__globals__
    changes: list[Callable[[], object]] = [
        lambda: None,
        lambda: names.update(SCALE=2.5),
        lambda: setattr(settings, "shift", 7),
        lambda: names["TABLE"].__setitem__(1, 100),
        lambda: names["VECTOR"].fill(1000),
        lambda: names.update(helper=define("def f(x):\n    return -x\n")),
        lambda: setattr(names["helper"], "__code__", define("def f(x):\n    return 9\n").__code__),
        lambda: names.update(abs=define("def f(x):\n    return 5\n")),
    ]
    found = []
    for change in changes:
        change()
        found.append(f(3))
        assert f(3) == found[-1] == f.python(3)
    assert len(set(found)) == len(changes)


def test_a_changed_closure_or_default_is_used_by_the_next_call() -> None:
    scale = 0.0

    def helper(x: Any, shift: Any = 1) -> Any:
        return x + shift

    @uop.kernel
    def f(x: Any) -> Any:
        return math.copysign(helper(x), scale)

    assert f(1.0) == 2
    scale = -0.0
    assert f(1.0) == -2
    helper.__defaults__ = (5,)
    assert f(1.0) == -6


def test_a_helper_that_is_edited_between_runs_is_not_taken_from_the_disk_cache(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    found = []
    for step in ("1", "1000"):
        text = f"import uop\ndef g(x):\n    return x + {step}\nf = uop.kernel(lambda x: g(x))\n"
        (tmp_path / "edited.py").write_text(text)
        importlib.invalidate_caches()
        with uop.options(verify=False, cache_dir=str(tmp_path / "cache")):
            found.append(importlib.import_module("edited").f(1))
        del sys.modules["edited"]
    assert found == [2, 1001]


def test_postponed_annotations_see_a_dtype_of_an_enclosing_function() -> None:
    def make(dtype: Any) -> Any:
        @uop.kernel
        def first(a: uop.Array[dtype, 1]) -> dtype:
            return a[0] + 100

        return first

    assert make(uop.int8)(np.array([100], np.int8)) == -56
    with pytest.raises(uop.DTypeError, match="must be a 1-d array of float32"):
        make(np.float32)(np.array([100], np.int8))


@pytest.mark.parametrize("strides", [(0, 0), (0, 8), (8, 8)])
def test_an_array_that_overlaps_itself_behaves_as_in_python(strides: tuple[int, int]) -> None:
    @uop.kernel
    def f(a: Any) -> Any:
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] = a[i, j] * 3 + i - j

    ours, theirs = np.zeros(80, np.int64), np.zeros(80, np.int64)
    f(np.lib.stride_tricks.as_strided(ours, (9, 40), strides))
    with np.errstate(over="ignore"):
        f.python(np.lib.stride_tricks.as_strided(theirs, (9, 40), strides))
    np.testing.assert_array_equal(ours, theirs)
