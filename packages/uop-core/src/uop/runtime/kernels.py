"""From a scheduled kernel to loaded code. Each distinct kernel is lowered and compiled once."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping

from uop.dtypes import Scalar
from uop.ir.args import Stage
from uop.ir.evaluate import evaluate
from uop.plugins import registry
from uop.plugins.passes import PassContext
from uop.runtime.cache_keys import disk_key
from uop.runtime.collector import collector_paused
from uop.runtime.device import Binary, Device
from uop.runtime.disk_cache import DiskCache
from uop.runtime.lowering import lower
from uop.runtime.memory_cache import MemoryCache
from uop.runtime.plan import Kernel
from uop.runtime.profile import ACTIVE, Record
from uop.runtime.schedule import KernelCall

_binaries: MemoryCache[Binary] = MemoryCache(4096)
_loaded: MemoryCache[Kernel] = MemoryCache(4096)


def load_kernel(device: Device, binary: Binary) -> Kernel:
    key = (device, binary)
    return _loaded.get(key) or _loaded.add(key, Kernel(binary, device.load(binary)))


def kernel_for(
    call: KernelCall,
    device: Device,
    context: PassContext,
    disk: DiskCache | None,
    variables: Mapping[str, Scalar],
) -> Kernel:
    """`variables` serve only to state the kernel's cost in a profile."""
    key = (call.kernel, device, context, registry.fingerprint())
    binary = _binaries.get(key)
    if binary is None and disk is not None:
        name = disk_key("kernel", [call.kernel], [device.name], context.options)
        if (entry := disk.load(name)) is not None:
            binary = Binary(entry[0]["name"], entry[0]["source"], entry[1][0])
        else:
            binary = _compile(call, device, context, variables)
            disk.store(name, {"name": binary.name, "source": binary.source}, [binary.code])
    elif binary is None:
        binary = _compile(call, device, context, variables)
    return load_kernel(device, _binaries.add(key, binary))


@collector_paused()
def _compile(
    call: KernelCall, device: Device, context: PassContext, variables: Mapping[str, Scalar]
) -> Binary:
    start = time.perf_counter()
    kernel = lower(call.kernel, context) if context.device.accepts is Stage.LOOPS else call.kernel
    binary = device.compile(kernel, context.options)
    seconds = time.perf_counter() - start
    if context.options.debug >= 3:
        print(f"compiled {binary.name} in {seconds * 1e3:.1f} ms:", file=sys.stderr)
        print(binary.source, file=sys.stderr)
    for profile in ACTIVE.get():
        flops, moved = (int(evaluate(n, variables)) for n in (call.flops, call.bytes_moved))
        record = Record(binary.name, device.name, seconds, flops, moved, binary.source)
        profile.compiles.append(record)
    return binary
