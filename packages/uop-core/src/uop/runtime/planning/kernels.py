"""From a scheduled kernel to loaded code. Each distinct kernel is lowered and compiled once."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Mapping

from uop.dtypes import Scalar
from uop.ir.args import Stage
from uop.ir.evaluate import evaluate
from uop.ir.node import UOp
from uop.ir.spec import stage_of
from uop.plugins import registry
from uop.plugins.passes import PassContext
from uop.runtime.caches.cache_keys import disk_key
from uop.runtime.caches.disk_cache import DiskCache
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.device import Binary, Device
from uop.runtime.planning.collector import collector_paused
from uop.runtime.planning.lowering import after_pass, lower
from uop.runtime.profile import ACTIVE, Record
from uop.runtime.running.plan import Kernel
from uop.runtime.schedule import KernelCall
from uop.settings import current_options

_binaries: MemoryCache[Binary] = MemoryCache(1024)
_loaded: MemoryCache[Kernel] = MemoryCache(1024)


def load_kernel(device: Device, binary: Binary) -> Kernel:
    key = (device, binary)
    return _loaded.get(key) or _loaded.add(key, Kernel(binary, device.load(binary)))


def kernels_for(
    calls: Iterable[KernelCall],
    device: Device,
    context: PassContext,
    disk: DiskCache | None,
    variables: Mapping[str, Scalar],
) -> dict[UOp, Kernel]:
    """The device may compile each kernel while the next is lowered, unless someone is watching."""
    is_watched = context.options.debug or ACTIVE.get() or registry.is_observed()
    overlaps = not (is_watched or context.options.tune) and current_options().threads != 1
    distinct: dict[UOp, KernelCall] = {}
    for call in calls:
        distinct.setdefault(call.kernel, call)
    begun = {}
    for number, (kernel, call) in enumerate(distinct.items(), 1):
        after_pass("schedule", stage_of(kernel), kernel, context.options)
        overlaps = overlaps and number < len(distinct)
        begun[kernel] = _begin(call, device, context, disk, variables, overlaps)
    return {kernel: load_kernel(device, finish()) for kernel, finish in begun.items()}


def kernel_for(
    call: KernelCall,
    device: Device,
    context: PassContext,
    disk: DiskCache | None,
    variables: Mapping[str, Scalar],
) -> Kernel:
    """`variables` serve only to state the kernel's cost in a profile."""
    return load_kernel(device, _begin(call, device, context, disk, variables, overlaps=False)())


def _begin(
    call: KernelCall,
    device: Device,
    context: PassContext,
    disk: DiskCache | None,
    variables: Mapping[str, Scalar],
    overlaps: bool,
) -> Callable[[], Binary]:
    """A function that waits for the binary, which is then in the caches."""
    key = (call.kernel, device, context, registry.fingerprint())
    if (known := _binaries.get(key)) is not None:
        return lambda: known
    name = "" if disk is None else disk_key("kernel", [call.kernel], [device.name], context.options)
    if disk is not None and (entry := disk.load(name)) is not None:
        stored = _binaries.add(key, Binary(entry[0]["name"], entry[0]["source"], entry[1][0]))
        return lambda: stored

    def keep(binary: Binary) -> Binary:
        if disk is not None:
            disk.store(name, {"name": binary.name, "source": binary.source}, [binary.code])
        return _binaries.add(key, binary)

    if overlaps:
        finish = device.begin_compile(_lowered(call.kernel, context), context.options)
        return lambda: keep(finish())
    compiled = keep(_compile(call, device, context, variables))
    return lambda: compiled


def _lowered(kernel: UOp, context: PassContext) -> UOp:
    return lower(kernel, context) if context.device.accepts is Stage.LOOPS else kernel


@collector_paused
def _compile(
    call: KernelCall, device: Device, context: PassContext, variables: Mapping[str, Scalar]
) -> Binary:
    start = time.perf_counter()
    if context.options.tune and (tuners := registry.tuners()):
        context = tuners[0](call.kernel, device, context)
    binary = device.compile(_lowered(call.kernel, context), context.options)
    seconds = time.perf_counter() - start
    if context.options.debug >= 3:
        print(f"compiled {binary.name} in {seconds * 1e3:.1f} ms:", file=sys.stderr)
        print(binary.source, file=sys.stderr)
    for profile in ACTIVE.get():
        flops, moved = (int(evaluate(n, variables)) for n in (call.flops, call.bytes_moved))
        record = Record(binary.name, device.name, seconds, flops, moved, binary.source)
        profile.compiles.append(record)
    return binary
