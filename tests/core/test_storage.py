"""Storage: values, lifetimes, writes in place, shared memory and failed runs."""

import gc
import weakref

import numpy as np
import pytest

from support.storages import DEVICES, address, stored, total, written
from uop import dtypes
from uop.errors import DeviceError, ShapeError, TraceError
from uop.ir import Ops, Transfer, UOp, tensors
from uop.ir.tensors import unshaped
from uop.plugins.registry import get_device
from uop.runtime.driver import placeholder, realize
from uop.runtime.profile import profile
from uop.runtime.storage import Storage

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def no_collector():
    """Memory must go by reference counts alone."""
    gc.disable()
    yield
    gc.enable()


def sharing(array, device):
    memory = get_device(device).adopt(array.view(np.uint8))
    return Storage.from_memory(memory, dtypes.as_dtype(array.dtype), array.shape, device, True)


def copied(x, source, target):
    return UOp(Ops.COPY, x.dtype, (x,), Transfer(source, target))


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (2, 3)])
def test_arrays_of_any_shape_go_in_and_come_out(device, shape):
    array = np.random.default_rng(0).random(shape)
    x = Storage.from_array(np.asarray(array).T, device)
    result = Storage(x.version + 1.0, device).to_array()
    np.testing.assert_array_equal(result, np.asarray(array).T + 1, strict=True)


def test_arrays_are_copied_both_ways(device):
    array = np.array([1, 2], ">i4")
    x = Storage.from_array(array, device)
    array[0] = x.to_array()[1] = 9
    assert x.to_array().tolist() == [1, 2]


def test_a_buffer_goes_with_its_last_reference(device):
    x = stored([1, 2], device)
    y = Storage(x.version * 2.0 + x.version, device)
    source = weakref.ref(x.version)
    del x
    assert source() is not None
    realize([y])
    assert source() is None
    result = weakref.ref(y.version)
    del y
    assert result() is None


def test_buffers_and_repeated_outputs_cost_no_launch(device):
    x = stored([1, 2], device)
    same, a, b = (Storage(v, device) for v in (x.version, x.version + 1.0, x.version + 1.0))
    with profile() as p:
        realize([same, a, b])
    assert len(p.launches) == 1
    assert a.version is b.version
    a.version = written(a.version, 0, 9.0)
    assert (a.to_array().tolist(), b.to_array().tolist()) == ([9, 3], [2, 3])


def test_a_write_that_nothing_can_see_is_in_place(device):
    x = stored([1, 2, 3], device)
    before = address(x)
    x.version = written(x.version, 1, 9.0)
    assert x.to_array().tolist() == [1, 9, 3]
    assert address(x) == before


def test_a_value_from_before_a_write_keeps_the_old_contents(device):
    x = stored([1, 2], device)
    earlier = Storage(x.version + 10.0, device)
    x.version = written(x.version, 0, 9.0)
    assert x.to_array().tolist() == [9, 2]
    assert earlier.to_array().tolist() == [11, 12]


def test_a_cache_that_is_written_and_read_is_updated_once_in_place(device):
    cache = stored(np.zeros(12), device)
    before = address(cache)
    for step in range(10):
        cache.version = written(cache.version, step, float(step))
        seen = Storage(total(tensors.shrink(cache.version, [0], [step + 1])), device)
        assert seen.to_array() == sum(range(step + 1))
        assert cache.is_realized
        assert address(cache) == before
    assert cache.to_array().tolist() == [*range(10), 0, 0]


def test_a_deep_graph_is_captured_and_released(device):
    x = stored([0], device, np.int32)
    for _ in range(1500):
        x.version = x.version + 1
    assert x.to_array().tolist() == [1500]


def test_a_bound_size_stays_symbolic_once_realized(device):
    size = tensors.bind(UOp.variable("n", 1, 8), 3)
    head = Storage(tensors.shrink(stored(range(8), device).version, [0], [size]) * 2.0, device)
    assert head.to_array().tolist() == [0, 2, 4]
    assert head.version.shape == (size,)
    assert Storage(total(head.version), device).to_array() == 6


def test_two_bindings_of_one_variable_stay_apart(device):
    scale = UOp.variable("s", dtype=dtypes.float32)
    x = stored([1, 2], device).version
    y = Storage(x * tensors.bind(scale, 2.0) + tensors.bind(scale, 5.0), device)
    assert y.to_array().tolist() == [7, 9]


def test_graphs_that_cannot_run_are_refused(device):
    with pytest.raises(TraceError, match="no data"):
        Storage(placeholder(dtypes.float32, (2,), device), device).to_array()
    with pytest.raises(ValueError, match="'n' has no value"):
        Storage(UOp.variable("n", dtype=dtypes.int32) + 1, device).to_array()
    with pytest.raises(ValueError, match="outside its bounds"):
        Storage(tensors.bind(UOp.variable("n", 0, 3, dtypes.int32), 4), device).to_array()


def test_values_cross_devices_and_come_back(device):
    (other,) = set(DEVICES) - {device}
    x = stored([1, 2, 3], device)
    before = address(x)
    there = copied(x.version * 2.0, device, other) + 1.0
    plain = Storage(copied(x.version, device, other), other)
    x.version = written(x.version, 0, tensors.shrink(copied(there, other, device), [1], [2]))
    there = Storage(there, other)
    realize([x, there, plain])
    assert [s.to_array().tolist() for s in (x, there, plain)] == [[5, 7, 3], [3, 5, 7], [1, 2, 3]]
    assert address(x) == before
    with pytest.raises(DeviceError, match="reads a buffer on"):
        Storage(x.version + 1.0, other).to_array()


def test_shared_memory_receives_every_kind_of_new_version(device):
    array = np.array([1, 2, 3], np.float32)
    x = sharing(array, device)
    for change, expected in [
        (lambda v: written(v, 0, 9.0), [9, 2, 3]),
        (lambda v: tensors.flip(v, [0]), [3, 2, 9]),
        (lambda v: stored([4, 5, 6], device).version, [4, 5, 6]),
    ]:
        x.version = change(x.version)
        realize([x])
        assert array.tolist() == expected
    with pytest.raises(ShapeError, match="12"):
        x.version = stored([1], device).version


def test_nothing_else_aliases_shared_memory(device):
    array = np.array([1, 2], np.float32)
    x = sharing(array, device)
    alias, other = Storage(x.version, device), Storage(written(x.version, 0, 5.0), device)
    realize([alias, other])
    assert array.tolist() == [1, 2]
    x.version = written(x.version, 1, 7.0)
    twin = Storage(x.version, device)
    realize([x, twin])
    array[:] = 0
    assert [s.to_array().tolist() for s in (alias, other, twin)] == [[1, 2], [5, 2], [1, 7]]


def test_overlapping_shared_storages_behave_as_numpy(device):
    array = np.arange(300, dtype=np.float32)
    expected = array.copy()
    expected[1:] = expected[:-1] * 2
    head, tail = sharing(array[:-1], device), sharing(array[1:], device)
    tail.version = written(tail.version, 0, head.version * 2.0)
    realize([tail])
    np.testing.assert_array_equal(array, expected)


def test_sharing_copies_only_if_something_else_has_the_memory(device):
    x, y = stored([1, 2], device), stored([3, 4], device)
    before, reader = address(x), Storage(y.version + 1.0, device)
    assert x.share().host_array().ctypes.data == before
    y.share().host_array()[:] = 0
    assert y.share() is y.share()
    assert (y.to_array().tolist(), reader.to_array().tolist()) == ([0, 0], [4, 5])


@pytest.mark.parametrize(
    ("method", "error"),
    [("allocate", MemoryError), ("allocate", KeyboardInterrupt), ("submit", MemoryError)],
)
def test_a_run_that_fails_before_it_writes_loses_nothing(device, monkeypatch, method, error):
    def fail(*arguments):
        raise error

    x = stored([1, 2, 3], device)
    before = address(x)
    x.version = written(x.version, 0, tensors.shrink(x.version, [0], [1]) + 3.0)
    y = Storage(x.version * 2.0, device)
    owner = get_device(device)
    with monkeypatch.context() as patch:
        patch.setattr(type(owner if method == "allocate" else owner.queue), method, fail)
        with pytest.raises(error):
            realize([y])
    assert unshaped(x.version).op is Ops.ASSIGN
    assert (y.to_array().tolist(), x.to_array().tolist()) == ([8, 4, 6], [4, 2, 3])
    assert address(x) == before


def test_a_write_that_was_interrupted_is_never_read(device, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    x = stored([1, 2, 3], device)
    x.version = written(x.version, 0, 9.0)
    with monkeypatch.context() as patch:
        patch.setattr(type(get_device(device).queue), "submit", interrupt)
        with pytest.raises(KeyboardInterrupt):
            realize([x])
    with pytest.raises(RuntimeError, match="lost"):
        x.to_array()
    with pytest.raises(RuntimeError, match="lost"):
        Storage(x.version + 1.0, device).to_array()
