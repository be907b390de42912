"""Host steps, on plans that are built by hand."""

import numpy as np
import pytest

from support.storages import DEVICES
from uop import dtypes
from uop.ir import Signature, UOp, loops
from uop.plugins import PassContext
from uop.plugins.registry import get_device
from uop.runtime.planning.kernels import kernel_for
from uop.runtime.running.plan import (
    Allocate,
    Branch,
    Copy,
    Frame,
    HostCall,
    Launch,
    Loop,
    Read,
    Run,
    execute,
)
from uop.runtime.schedule import KernelCall
from uop.settings import current_options

N = UOp.variable("n", 0, 1000)


@pytest.fixture(params=DEVICES)
def device(request):
    return get_device(request.param)


def updating(device, slot, size, scalar, change):
    """A step that sets each int64 of a slot to `change(element, position, scalar)`."""
    count, extra = UOp.variable("count", 0, 1000), UOp.variable("extra")
    memory, i = loops.param(0, dtypes.int64, count), loops.new_range(count)
    value = change(loops.index(memory, i), i.cast(dtypes.int64), extra.cast(dtypes.int64))
    signature = Signature("update", 1, ("count", "extra"))
    kernel = loops.renumber(UOp.sink(loops.stage(memory, i, value, [i]), arg=signature))
    call = KernelCall(kernel, (slot,), (size, scalar), size, size * 8)
    context = PassContext(device.describe(current_options()), current_options())
    return Run(device, [Launch(kernel_for(call, device, context, None, {}), *call[1:])])


def run(device, steps, first):
    memory = device.allocate(8)
    device.queue.write(memory, np.array([first], np.int64).view(np.uint8))
    frame = Frame([memory, None, None, None], {}, current_options())
    execute(steps, frame)
    device.queue.record().wait()
    return [None if m is None else m.host_array().view(np.int64).tolist() for m in frame.memories]


def test_a_size_is_read_from_data(device):
    steps = [
        Read(device, 0, N),
        Allocate(device, {3: N * 8}, {1: N * 8, 2: N * 8}),
        updating(device, 1, N, UOp.const(-3), lambda _, i, step: i * step),
        updating(device, 2, N, N, lambda _, i, n: n),
        Copy(device, 1, device, 3),
    ]
    for n in (3, 40):
        assert run(device, steps, n)[2:] == [[n] * n, list(range(0, -3 * n, -3))]
    with pytest.raises(ValueError, match="outside its bounds"):
        run(device, steps, 1001)


def test_loops_and_branches_follow_data(device):
    one, trips = UOp.const(1), UOp.variable("trips", 0, 100)
    halve = updating(device, 0, one, one, lambda x, *_: x // 2)
    triple = updating(device, 0, one, one, lambda x, *_: x * 3 + 1)
    body = [Branch((N % 2).eq(0), [halve], [triple]), Read(device, 0, N)]
    steps = [
        Read(device, 0, N),
        Loop(trips, N.ne(1), body),
        updating(device, 0, one, trips, lambda _, i, count: count),
    ]
    assert [run(device, steps, start)[0] for start in (1, 6, 7)] == [[0], [8], [16]]


def test_a_host_call_sees_earlier_launches_and_feeds_later_ones(device):
    def negate(memory):
        memory.host_array().view(np.int64)[:] *= -1

    add = updating(device, 0, UOp.const(1), UOp.const(5), lambda x, _, amount: x + amount)
    assert run(device, [add, HostCall(device, negate, (0,)), add], 2)[0] == [-2]
