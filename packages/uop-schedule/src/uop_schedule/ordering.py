"""The order in which steps run."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Collection, Iterator, Sequence

from uop.ir import Ops, UOp
from uop.ir.sizes import typical_count
from uop_schedule.kernels import Step
from uop_schedule.prepare import base_of

_READERS_LOOKED_AT = 4


def needs_of(step: Step) -> Iterator[UOp]:
    yield from step.reads
    for result in step.results:
        if (base := base_of(result)) is not None:
            yield base


class Order:
    """Which steps must run before which. It never holds a cycle."""

    def __init__(self, needs: dict[Step, list[Step]]) -> None:
        self._needs = needs
        self._bit = {step: 1 << number for number, step in enumerate(needs)}
        self._earlier: dict[Step, int] = {}
        for step in graphlib.TopologicalSorter(needs).static_order():
            self._earlier[step] = self._closure(needs[step])

    def _closure(self, steps: Sequence[Step]) -> int:
        mask = 0
        for step in steps:
            mask |= self._earlier[step] | self._bit[step]
        return mask

    def require(self, steps: Sequence[Step], before: Step) -> bool:
        """Make `steps` run before another, unless one of them has to run after it."""
        mask, bit = self._closure(steps), self._bit[before]
        if mask & bit:
            return False
        self._needs[before].extend(steps)
        if mask & ~self._earlier[before]:
            for step, earlier in self._earlier.items():
                if step is before or earlier & bit:
                    self._earlier[step] = earlier | mask
        return True

    def depth_first(self) -> list[Step]:
        """So that a value is used soon after it is written."""
        order: dict[Step, None] = {}
        stack = list(reversed(self._needs))
        while stack:
            waiting = [step for step in self._needs[stack[-1]] if step not in order]
            if waiting:
                stack.extend(reversed(waiting))
            else:
                order[stack.pop()] = None
        return list(order)

    def sparing_memory(self, outputs: Collection[UOp]) -> list[Step]:
        """Depth first, but a step runs as soon as it is ready if it frees more than it takes.

        So a weight's gradient follows its layer's, and does not keep it until the pass has ended.
        """

        def size(value: UOp) -> int:
            is_temporary = value.op is not Ops.BUFFER and value not in outputs
            return typical_count(value.shape) * value.dtype.itemsize if is_temporary else 0

        order = self.depth_first()
        taken = {step: sum(map(size, step.results)) for step in order}
        held = {step: {x: size(x) for x in needs_of(step) if size(x)} for step in order}
        readers: dict[UOp, dict[Step, None]] = {}
        followers: dict[Step, list[Step]] = {step: [] for step in order}
        waiting = {step: set(self._needs[step]) for step in order}
        for step in order:
            for value in held[step]:
                readers.setdefault(value, {})[step] = None
            for need in waiting[step]:
                followers[need].append(step)

        def pays(step: Step) -> bool:
            """Each reader that is left counts for an equal share of what a value frees."""
            return sum(n / len(readers[x]) for x, n in held[step].items()) > taken[step]

        done: dict[Step, None] = {}
        for due in order:
            candidates = [due]
            while candidates:
                step = candidates.pop()
                if step in done or waiting[step] or not (step is due or pays(step)):
                    continue
                done[step] = None
                for follower in followers[step]:
                    waiting[follower].discard(step)
                for value in held[step]:
                    del readers[value][step]
                    candidates += itertools.islice(readers[value], _READERS_LOOKED_AT)
                candidates += reversed(followers[step])
        return list(done)
