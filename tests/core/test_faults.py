"""A failed check is raised by reads of what depends on it, and by nothing else."""

import inspect
from importlib.machinery import ModuleSpec

import pytest

from support.storages import DEVICES, stored, total, written
from uop.ir import Fault, Origin, tensors
from uop.runtime.driver import realize, synchronize
from uop.runtime.origins import user_origin
from uop.runtime.storage import Storage

FAULT = Fault("IndexError", "too large")
on_each_device = pytest.mark.parametrize("device", DEVICES)


def checked(x, line=1):
    node = tensors.check(x, total(x) < 10.0, FAULT)
    node.origin = Origin("model.py", line)
    return node


@on_each_device
def test_a_fault_marks_only_what_depends_on_it(device):
    x = stored([20, 1], device).version
    bad, good = Storage(checked(x) * 2.0, device), Storage(x * 2.0, device)
    realize([bad, good])
    later, unrelated = Storage(bad.version + 1.0, device), Storage(good.version + 1.0, device)
    realize([later, unrelated])
    assert (good.to_array().tolist(), unrelated.to_array().tolist()) == ([40, 2], [41, 3])
    for read in (bad.to_array, bad.to_array, later.to_array, later.share):
        with pytest.raises(IndexError, match="too large"):
            read()
    synchronize()


@on_each_device
def test_outputs_that_share_memory_are_not_written_in_place(device):
    x = stored([2, 1], device).version
    first, second = Storage(checked(x) * 2.0, device), Storage(x * 2.0, device)
    realize([first, second])
    first.version = written(first.version, 0, 0.0)
    assert (first.to_array().tolist(), second.to_array().tolist()) == ([0, 2], [4, 2])


@on_each_device
def test_synchronize_raises_a_fault_once(device):
    bad = Storage(checked(stored([20], device).version), device)
    realize([bad])
    with pytest.raises(IndexError):
        synchronize()
    synchronize()
    with pytest.raises(IndexError):
        bad.to_array()


@on_each_device
def test_a_cached_program_names_its_callers_line(device):
    assert Storage(checked(stored([3, 4], device).version, 5), device).to_array().sum() == 7
    with pytest.raises(IndexError, match=r'"model\.py", line 77'):
        Storage(checked(stored([30, 4], device).version, 77), device).to_array()


def test_the_origin_is_the_nearest_line_outside_uop():
    scope = {"__spec__": ModuleSpec("uop_frontend.ops", None), "user_origin": user_origin}
    exec("def build(): return user_origin()", scope)
    assert scope["build"]() == Origin(__file__, inspect.currentframe().f_lineno)
