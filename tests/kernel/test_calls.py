"""Calls on host arrays: what is compiled when, and which memory can be passed."""

import dataclasses
import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import uop
from uop.plugins import registry


@uop.kernel
def scale(to, source, factor):
    total = 0
    for i in range(len(to)):
        to[i] = source[i] * factor
        total += i
    return total


def test_new_sizes_compile_once_more_and_a_profile_sees_each_launch(monkeypatch):
    monkeypatch.undo()  # The suite's choice of sizes to compile in.

    @uop.kernel
    def counted(a, x, n):
        a[n] = x * 1.2345

    with uop.profile() as profile:
        for n in range(5, 10):
            counted(np.zeros(n + 1), n / 2, n)
    assert [record.name for record in profile.compiles] == ["counted"] * 2
    assert [(x.name, x.device) for x in profile.launches] == [("counted", "cpu")] * 5


def functions_called_by(function, *args):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.parametrize(("calls", "most"), [(1, 7), (40, 5)])
def test_a_warm_call_runs_few_python_functions(calls, most):
    to = np.zeros(4)
    for _ in range(calls):
        scale(np.zeros(4), np.ones(4), 2.0)
    assert len(functions_called_by(scale, to, np.ones(4), 3.0)) <= most
    assert to.tolist() == [3] * 4


def test_a_method_follows_its_object_and_is_not_translated_again_while_that_stays():
    class Spring:
        stiffness = 2

        def force(self, x):
            return self.stiffness * x

        @uop.kernel
        def pull(self, x):
            return self.force(x)

    a, b = Spring(), Spring()
    b.stiffness = 3
    assert [spring.pull(10) for spring in (a, b, a)] == [20, 30, 20]
    a.stiffness = 5
    assert (a.pull(10), b.pull(10)) == (50, 30)
    assert "translate" not in functions_called_by(a.pull, 10)


def test_another_process_finds_the_kernel_on_disk(tmp_path, capsys):
    script = tmp_path / "script.py"
    script.write_text(
        "import uop\nf = uop.kernel(lambda x: x + 12345)\n"
        "with uop.options(verify=False), uop.profile() as p:\n    print(f(1), len(p.compiles))\n"
    )
    runpy.run_path(str(script))
    assert capsys.readouterr().out == "12346 1\n"
    assert subprocess.check_output([sys.executable, script], text=True) == "12346 0\n"


def test_kernels_work_in_ipython(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [
        "import uop\n%precision 3\ndef step(x):\n    return x + 1",
        "@uop.kernel\ndef f(x):\n    return step(x) * 2",
        "print(f(1))",
        "def step(x):\n    return x + 10",
        "print(f(1))",
    ]
    program = (
        "from IPython.core.interactiveshell import InteractiveShell as Shell\n"
        f"for cell in {cells!r}: Shell.instance().run_cell(cell, True).raise_error()"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "4\n22\n"


def test_threads_get_their_own_results():
    def work(n):
        return [scale(np.zeros(n), np.ones(n), 2.0) for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, [1000, 1000, 1000, 2000]))
    assert found == [[n * (n - 1) // 2] * 200 for n in (1000, 1000, 1000, 2000)]


def test_a_kernel_is_pickled_by_its_name(monkeypatch):
    monkeypatch.setitem(sys.modules, __name__, type(sys)(__name__))
    sys.modules[__name__].scale = scale
    assert pickle.loads(pickle.dumps(scale)) is scale


@pytest.mark.parametrize(
    "factor", [True, 3, -3, 2**40, 0.1, np.int8(-3), np.float16(0.1), np.float32(0.1), np.uint64(3)]
)
def test_a_scalar_argument_arrives_exactly(factor, device):
    to = np.zeros(2)
    scale(to, np.ones(2), factor)
    assert to.tolist() == [factor] * 2


def test_a_numpy_scalar_with_dlpack_is_still_a_number():
    class Scalar(np.float32):
        __dlpack__ = None  # As in NumPy 2.6, whatever release this is.

    captured = Scalar(3)
    assert uop.kernel(lambda given: given * captured)(Scalar(0.5)) == 1.5
    with pytest.raises(ValueError, match="cannot share the memory of a Scalar"):
        uop.asarray(captured, copy=False)


def test_bfloat16_is_a_dtype_like_the_others(device):
    to = np.zeros(2, ml_dtypes.bfloat16)
    scale(to, np.full(2, 1.5, to.dtype), ml_dtypes.bfloat16(3))
    assert to.tolist() == [4.5, 4.5]


@pytest.mark.parametrize("align", [False, True])
def test_fields_of_records_and_swapped_bytes_are_written_in_place(align, device):
    records = np.zeros(5, np.dtype([("flag", "i1"), ("x", "f4"), ("n", "i4"), ("y", ">f8")], align))
    records["n"] = range(5)
    scale(records["x"], records["n"], 0.5)
    scale(records["y"], records["x"], 4)
    assert records.tolist() == [(0, n / 2, n, n * 2) for n in range(5)]


def test_one_memory_as_two_dtypes_is_refused_if_it_is_written():
    a = np.zeros(4, np.float32)
    with pytest.raises(ValueError, match="`to` and `source` share memory"):
        scale(a, a.view(np.int32), 1)


def test_a_read_only_broadcast_array_can_be_read(device):
    to = np.zeros(3)
    scale(to, np.broadcast_to(2.0, 3), 2)
    assert to.tolist() == [4, 4, 4]


def test_dlpack_arrays_are_used_in_place():
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    for _ in range(2):
        to = np.zeros(6)
        scale(Foreign(to[::2]), Foreign(np.ones(3)), 5)
        assert to.tolist() == [5, 0] * 3


def test_an_array_of_more_than_two_billion_elements_is_indexed_to_its_end():
    a = np.zeros(2**31 + 8, np.int8)
    a[-1] = 7
    assert uop.kernel(lambda a: a[-1] + np.int64(len(a)))(a) == 7 + 2**31 + 8


def test_a_device_without_float64_names_the_option(monkeypatch):
    interp = registry.get_device("interp")
    full = interp.describe(uop.current_options())
    narrow = dataclasses.replace(full, dtypes=full.dtypes - {uop.float64})
    monkeypatch.setattr(interp, "describe", lambda options: narrow)

    def half(x):
        return x / 2

    with uop.options(device="interp"):
        with pytest.raises(uop.DTypeError, match=r"default_float=uop\.float32"):
            uop.kernel(half)(1)
        assert uop.kernel(default_float=uop.float32)(half)(1) == 0.5


def test_a_float_in_an_array_is_no_int():
    def f(n: int):
        return n

    with pytest.raises(uop.DTypeError, match="must be one int"):
        uop.kernel(f)(np.array(2.5))


def test_what_would_silently_mean_something_else_is_refused():
    with pytest.raises(uop.CompileError, match="indexed by a list"):
        uop.kernel(lambda x: x[[0, 1]])(np.eye(2))
    with pytest.raises(uop.CompileError, match="no truth value"):
        uop.kernel(lambda n: 1 if range(n) else 0)(0)
