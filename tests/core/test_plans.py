"""Host steps, on plans that are built by hand."""

import numpy as np
import pytest

from support.storages import DEVICES
from uop import dtypes
from uop.ir import Signature, UOp, loops
from uop.plugins import PassContext
from uop.plugins.registry import get_device
from uop.runtime.planning.kernels import kernel_for
from uop.runtime.running.plan import Allocate, Copy, Frame, Launch, Read, Run, execute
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
