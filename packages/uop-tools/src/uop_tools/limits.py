"""The most arithmetic and memory traffic that a device gives, measured with uop's own kernels.

Each figure is the best of a few launches, by the device's clock, under the current options.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import uop
from uop.ir import Stage
from uop.plugins import registry

RUNS = 5
LONG_ENOUGH = 0.02
"""Seconds of a launch beside which its start costs nothing."""
CHAINS = (6, 12)
"""Two units with a latency of 5 need 10 registers in flight, and AVX2 has 16. A chain takes one
register or two, as the compiler chooses, so both counts are tried."""
LANES = 2**20
"""Iterations of the parallel loop: enough for every thread of a large GPU, several times over."""
CACHE_MULTIPLE = 8
STREAM_BYTES = range(2**28, 2**31)


class Limits(NamedTuple):
    """The two roofs that a kernel's speed lies under."""

    flops: float
    """Operations a second on float32, with no matrix instruction. A multiply-add is two."""
    bandwidth: float
    """Bytes a second, read from main memory."""

    def least_time(self, flops: float, nbytes: float) -> float:
        """The seconds that such work takes at best, if none of its data is in a cache."""
        return max(flops / self.flops, nbytes / self.bandwidth)


def measure_limits(device: str | None = None) -> Limits:
    """Measure a device, by default the current one. It takes about a second."""
    chosen = registry.get_device(device)
    if chosen.describe(uop.current_options()).accepts is not Stage.LOOPS:
        raise uop.DeviceError(f"{chosen.name} compiles no loops, so it has no limits to measure")
    with uop.options(device=chosen.name, math="default"):
        return Limits(max(map(_measure_flops, CHAINS)), _measure_bandwidth())


@uop.kernel(default_float=uop.float32)
def multiply_adds(starts: Any, scale: float, steps: int, count: uop.Const) -> Any:
    """Each chain needs only its own last value, so the inner loop touches no memory."""
    ends = np.empty(len(starts), np.float32)
    for i in uop.parallel(len(starts)):
        chains = starts[i] + np.arange(count, dtype=np.float32)
        for _ in range(steps):
            chains = chains * scale + scale
        ends[i] = chains.sum()
    return ends


def _measure_flops(chains: int) -> float:
    starts = uop.ones(LANES).realize()
    steps = 16

    def launch() -> None:
        # With this scale every chain tends to 1, and never meets a slow subnormal number.
        multiply_adds(starts, 0.5, steps, chains).realize()

    while _seconds(launch) < LONG_ENOUGH:
        steps *= 4
    return 2 * chains * LANES * steps / min(_seconds(launch) for _ in range(RUNS))


def _measure_bandwidth() -> float:
    caches = registry.get_device().describe(uop.current_options()).caches
    wanted = CACHE_MULTIPLE * max(caches, default=0)
    nbytes = min(max(wanted, STREAM_BYTES.start), STREAM_BYTES.stop)
    while True:
        try:
            stream = uop.ones(nbytes // 4).realize()
            break
        except MemoryError:
            if nbytes <= STREAM_BYTES.start:
                raise
            nbytes //= 2
    return nbytes / min(_seconds(lambda: stream.sum().realize()) for _ in range(RUNS))


def _seconds(work: Callable[[], object]) -> float:
    with uop.profile() as records:
        work()
    return sum(launch.time for launch in records.launches)
