"""A machine that cannot run CUDA says what to do about it, and its other devices work."""

import sys

import pytest

import uop
from uop.plugins import registry
from uop_cuda import driver


@pytest.fixture(autouse=True)
def _not_started():
    driver._start.cache_clear()


def assert_refused(advice):
    with pytest.raises(uop.DeviceError, match=advice):
        driver.open_device(0)
    assert uop.ones(3, device="interp").sum().item() == 3


def test_no_driver(monkeypatch):
    monkeypatch.setattr(driver, "LIBRARY", "libcuda-that-is-absent.so.1")
    assert_refused("needs an NVIDIA GPU and its driver.*Install the driver")


@pytest.mark.parametrize(
    ("error", "advice"),
    [(100, "no GPU.*CUDA_VISIBLE_DEVICES"), (34, "stub"), (3, "forked"), (999, "999.*nvidia-smi")],
)
def test_a_driver_that_does_not_start(machine, monkeypatch, error, advice):
    monkeypatch.setattr(machine, "start_error", error)
    assert_refused(advice)


def test_an_old_driver(machine, monkeypatch):
    monkeypatch.setattr(machine, "version", 12_040)
    assert_refused(r"this one is for 12\.4\. Update the driver")


@pytest.mark.parametrize("error", [2, 46], ids=["full", "held exclusively"])
def test_a_gpu_that_another_process_has_taken(machine, monkeypatch, error):
    monkeypatch.setitem(machine.refusals, "cuDevicePrimaryCtxRetain", [error])
    assert_refused("cuda:0 could not be opened.*nvidia-smi")


def test_a_gpu_that_cannot_be_opened_hides_no_later_one(machine, monkeypatch):
    monkeypatch.delitem(registry._index().devices["cuda"].opened, ("cuda", 0), raising=False)
    monkeypatch.setattr(machine.gpus[0], "capability", 61)
    assert [name for name in uop.devices() if name.startswith("cuda")] == ["cuda:1"]


def test_no_pycuda(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    assert_refused("pip install pycuda")


@pytest.mark.parametrize(
    ("capability", "advice"), [(61, "sm_61.*another device"), (990, "sm_990.*Update nvidia")]
)
def test_a_gpu_that_nvrtc_does_not_know(machine, monkeypatch, capability, advice):
    monkeypatch.setattr(machine.gpus[0], "capability", capability)
    assert_refused(advice)


def test_a_gpu_of_a_later_minor_version_takes_the_nearest_code(machine, monkeypatch):
    monkeypatch.setattr(machine.gpus[0], "capability", 99)
    assert driver.open_device(0).describe(uop.current_options()).target.startswith("sm_90 ")
