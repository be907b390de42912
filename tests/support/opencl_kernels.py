"""Runs loop-level kernels on `opencl`, and compares them with `interp`."""

import numpy as np

from support.cpu_kernels import assert_same
from uop.ir import AxisKind, Signature, Stage, UOp, loops, verify
from uop.plugins import PassContext, registry
from uop.runtime.device import Invocation
from uop.runtime.planning.lowering import lower
from uop.settings import Options
from uop_codegen.decompose import decompose
from uop_codegen.late import late_rewrites
from uop_interp import run_kernel

TARGETS = (None, "gpu")
"""The device's own description, and that of a GPU."""


def opencl():
    return registry.get_device("opencl")


def kernel(buffers, *results, scalars=()):
    return UOp.sink(*results, arg=Signature("test", buffers, scalars))


def groups(count, versions, body):
    group = loops.new_range(count, AxisKind.GROUP)
    return loops.loop(group, versions, lambda *carried: body(group, *carried))


def threads(count, carried, body):
    thread = loops.new_range(count, AxisKind.THREAD)
    return loops.loop(thread, carried, lambda *values: body(thread, *values))


def compiled(graph, target="gpu", passes=()):
    """`run(arrays, scalars)`, with the `source`. `passes` is "all", "needed", or none of them."""
    device, options = opencl(), Options(target=target, verify=True)
    context = PassContext(device.describe(options), options)
    if passes == "all":
        graph = lower(graph, context)
    elif passes == "needed":
        graph = late_rewrites(decompose(graph, context), context)
    verify(graph, Stage.LOOPS)
    binary = device.compile(graph, options)
    slots = (tuple(range(count)) for count in (graph.arg.buffers, len(graph.arg.scalars)))
    batch = device.prepare([Invocation(device.load(binary), *slots)])

    def run(arrays, scalars=()):
        """Each array is followed by bytes that the kernel must leave alone."""
        hosts = [array.reshape(-1).view(np.uint8) for array in arrays]
        padded = [np.pad(host, (0, 64), constant_values=113) for host in hosts]
        memories = [device.allocate(host.size) for host in padded]
        for memory, host in zip(memories, padded, strict=True):
            device.queue.write(memory, host)
        bits = [int.from_bytes(np.asarray(x).tobytes(), "little") for x in scalars]
        device.queue.submit(batch, memories, bits, options)
        for memory, whole, host in zip(memories, padded, hosts, strict=True):
            device.queue.read(whole, memory)
            assert (whole[host.size :] == 113).all(), binary.source
            host[:] = whole[: host.size]

    run.source = binary.source
    return run


def agrees_with_interp(graph, arrays, scalars=(), run=None):
    """Gives the source that ran."""
    expected, actual = ([array.copy() for array in arrays] for _ in range(2))
    run = run or compiled(graph)
    run_kernel(graph, expected, scalars)
    run(actual, scalars)
    for slot, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert_same(found, wanted, f"buffer {slot} of\n{run.source}")
    return run.source
