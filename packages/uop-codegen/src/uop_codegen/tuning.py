"""The opt-in tuner: it measures the alternatives that passes offer through `PassContext.decide`.

It changes one decision at a time, and keeps a change that is clearly faster. Trials run on buffers
of their own, which hold zeros, so they touch no tensor.
"""

from __future__ import annotations

import dataclasses
import math
import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from uop.errors import CompileError
from uop.ir.args import Stage
from uop.ir.evaluate import evaluate
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.ir.spec import stage_of
from uop.plugins.passes import PassContext
from uop.runtime.device import Device, Invocation, Memory
from uop.runtime.planning.lowering import lower
from uop.settings import current_options

CLEAR_GAIN = 0.97
_WORTH_TUNING = 20e-6
"""Seconds of one launch. Below them, the clock's noise would decide."""
_ROUNDS = 7
_BAR_WIDTH = 20


class Decisions:
    """Answers `decide` with the given places among the choices, and notes how many there were."""

    def __init__(self, places: Mapping[str, int]) -> None:
        self.places = places
        self.counts: dict[str, int] = {}

    def __call__(self, name: str, *choices: int) -> int:
        self.counts[name] = max(self.counts.get(name, 0), len(choices))
        place = self.places.get(name, 0)
        return choices[place if place < len(choices) else 0]


def tuned(kernel: UOp, device: Device, context: PassContext) -> PassContext:
    """The context in which a kernel is fastest, as far as `options.tune` seconds can tell."""
    if stage_of(kernel) is not Stage.KERNEL or context.device.accepts is not Stage.LOOPS:
        return context  # No pass will choose its schedule.
    variables = [node for node in kernel.toposort() if node.op is Ops.VARIABLE]
    if any(not node.dtype.is_float for node in variables):
        return context  # No one size or offset stands for those that it will meet.
    if _has_positions_from_data(kernel):
        return context  # Only real data is sure to give positions that are in range.
    start, budget = time.monotonic(), context.options.tune
    bench, best = _Bench(kernel, device, context), Decisions({})
    leader = bench.build(best)
    if not best.counts or bench.race([leader])[0] < _WORTH_TUNING:
        return context
    trials = [(name, place) for name, count in best.counts.items() for place in range(1, count)]
    speed = 1.0
    for done, (name, place) in enumerate(trials):
        spent = (time.monotonic() - start) / budget
        if spent >= 1:
            break
        _show(kernel.arg.name, max(spent, done / len(trials)), speed)
        trial = Decisions({**best.places, name: place})
        try:
            challenger = bench.build(trial)
            if challenger is leader:
                continue
            old, new = bench.race([leader, challenger])
        except (CompileError, MemoryError):
            continue  # An alternative may need more than the device has.
        if new < CLEAR_GAIN * old:
            best, leader, speed = trial, challenger, speed * old / new
    _show(kernel.arg.name, 1, speed, end="\n")
    return context._replace(decide=best)


def _has_positions_from_data(kernel: UOp) -> bool:
    positions = [node.src[1] for node in kernel.toposort() if node.op in (Ops.INDEX, Ops.STAGE)]
    return any(node.op is Ops.INDEX for node in UOp.sink(*positions).toposort())


def _show(name: str, share: float, speed: float, end: str = "") -> None:
    if end or sys.stderr.isatty():
        bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH)
        print(f"\rtuning [{bar}] {speed:.2f}x {name}", end=end, file=sys.stderr, flush=True)


class _Bench:
    def __init__(self, kernel: UOp, device: Device, context: PassContext) -> None:
        self.kernel, self.device = kernel, device
        self.context = context._replace(options=dataclasses.replace(context.options, debug=0))
        self._batches: dict[UOp, Any] = {}
        self._buffers: list[Memory | None] = []

    def build(self, decisions: Decisions) -> Any:
        """A batch of one launch. Decisions that come to the same code give the same batch."""
        lowered = lower(self.kernel, self.context._replace(decide=decisions))
        if lowered not in self._batches:
            program = self.device.load(self.device.compile(lowered, self.context.options))
            signature = self.kernel.arg
            buffers, scalars = tuple(range(signature.buffers)), (0,) * len(signature.scalars)
            self._batches[lowered] = self.device.prepare([Invocation(program, buffers, scalars)])
        return self._batches[lowered]

    def race(self, batches: list[Any]) -> list[float]:
        """The least time of each, in turns, so that a noisy machine treats them alike."""
        self._buffers = self._buffers or self._zeros()
        least = [math.inf] * len(batches)
        for _ in range(_ROUNDS):
            for place, batch in enumerate(batches):
                times: list[float] = []
                self.device.queue.submit(batch, self._buffers, [0], current_options(), times)
                least[place] = min(least[place], *times)
        return least

    def _zeros(self) -> list[Memory | None]:
        buffers: list[Memory | None] = [self.device.allocate(0)] * self.kernel.arg.buffers
        for node in self.kernel.toposort():
            if node.op is Ops.PARAM:
                nbytes = int(evaluate(node.src[0], {})) * node.dtype.itemsize
                memory = buffers[node.arg] = self.device.allocate(nbytes)
                self.device.queue.write(memory, np.zeros(nbytes, np.uint8))
        return buffers
