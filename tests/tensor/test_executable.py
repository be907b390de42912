"""A captured graph, replayed on other buffers and scalars."""

import numpy as np
import pytest

from support.storages import DEVICES, address, stored, total, written
from uop import dtypes
from uop.errors import DTypeError, ShapeError
from uop.ir import UOp, tensors
from uop.plugins.registry import get_device
from uop.runtime.driver import placeholder
from uop.runtime.profile import profile
from uop.runtime.storage import Storage
from uop_tensor.tracing.executable import Executable

pytestmark = pytest.mark.parametrize("device", DEVICES)


def vector(size, device):
    return placeholder(dtypes.float32, (size,), device)


def values(storages):
    return [storage.to_array().tolist() for storage in storages]


def test_results_and_constants_survive_later_runs(device):
    x, constant = vector(2, device), stored([10, 20], device)
    step = Executable([written(constant.version, 0, tensors.shrink(x, [1], [1]))], [device], [x])
    del constant
    results = [step.run([stored([0, n], device)], {}, [None])[0] for n in range(3)]
    assert values(results) == [[0, 20], [1, 20], [2, 20]]


def test_state_is_updated_in_place_at_a_symbolic_position(device):
    cache, at = vector(6, device), UOp.variable("at", 0, 5)
    updated = written(cache, at, tensors.reshape(at.cast(dtypes.float32) + 1.0, (1,)))
    head = tensors.shrink(updated, [0], [at + 1])
    step = Executable([updated, head * 2.0], [device] * 2, [cache])
    state = stored(np.zeros(6), device)
    before = address(state)
    for n in range(6):
        with profile() as p:
            target, doubled = step.run([state], {"at": n}, [state, None])
        assert target is state
        assert address(state) == before
        assert doubled.version.shape == (n + 1,)
        assert doubled.to_array().tolist() == list(range(2, 2 * n + 3, 2))
        assert n == 0 or not p.compiles
    with pytest.raises(ValueError, match="'at' is 6"):
        step.run([state], {"at": 6}, [state, None])


def test_one_storage_may_be_two_arguments(device):
    a, b = vector(2, device), vector(2, device)
    step = Executable([written(a, 0, 7.0), written(b, 1, 8.0)], [device] * 2, [a, b])
    x = stored([1, 2], device)
    assert values(step.run([x, x], {}, [x, None])) == [[7, 2], [1, 8]]


@pytest.mark.parametrize("shared", [False, True])
def test_arguments_may_be_swapped_and_returned(device, shared):
    a, b = vector(2, device), vector(2, device)
    step = Executable([b, written(a, 0, 0.0), a], [device] * 3, [a, b])
    x, y = stored([1, 2], device), stored([3, 4], device)
    arrays = [s.share().host_array().view(np.float32) for s in (x, y) if shared]
    assert values(step.run([x, y], {}, [x, y, None])) == [[3, 4], [0, 2], [1, 2]]
    assert [array.tolist() for array in arrays] == ([[3, 4], [0, 2]] if shared else [])


def test_lazy_arguments_are_realized_and_wrong_ones_refused(device):
    x = vector(2, device)
    step = Executable([total(x)], [device], [x])
    lazy = Storage(stored([1, 2], device).version * 2.0, device)
    assert values(step.run([lazy], {}, [None])) == [6]
    with pytest.raises(ShapeError, match="3 elements"):
        step.run([stored([1, 2, 3], device)], {}, [None])
    with pytest.raises(DTypeError, match="int32"):
        step.run([stored([1, 2], device, np.int32)], {}, [None])


def test_tracing_again_for_new_shapes_stops_compiling(device):
    for size in range(2, 10):
        x = vector(size, device)
        with profile() as p:
            step = Executable([abs(-x) + x], [device], [x])
            results = step.run([stored(range(size), device)], {}, [None])
        assert values(results) == [list(range(0, 2 * size, 2))]
        assert size < 6 or not p.compiles


def test_a_target_keeps_its_value_when_memory_runs_out(device, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    x, state = vector(2, device), stored([1, 2], device)
    step = Executable([written(x, 0, 5.0), x * 3.0], [device] * 2, [x])
    with monkeypatch.context() as patch:
        patch.setattr(type(get_device(device)), "allocate", fail)
        with pytest.raises(MemoryError):
            step.run([state], {}, [state, None])
    assert values([state]) == [[1, 2]]
    assert values(step.run([state], {}, [state, None])) == [[5, 2], [3, 6]]
