"""Schedules made of other schedules."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from uop_tensor.optim.lr_scheduler.base import LRScheduler
from uop_tensor.optim.lr_scheduler.plateau import ReduceLROnPlateau
from uop_tensor.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name} needs at least one schedule")
        self._attach(optimizer or schedulers[0].optimizer)
        for position, scheduler in enumerate(schedulers):
            if scheduler.optimizer is not self.optimizer:
                raise ValueError(f"schedule {position} of {name} is for another optimiser")
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(f"{name} cannot step ReduceLROnPlateau, which needs a metric")
        self._schedulers = list(schedulers)

    def _unsaved(self) -> tuple[str, ...]:
        return (*super()._unsaved(), "_schedulers")

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [s.state_dict() for s in self._schedulers]}

    def _faults(self, state: Mapping[str, Any]) -> list[str]:
        if faults := super()._faults(state):
            return faults
        parts = state["_schedulers"]
        if len(parts) != len(self._schedulers):
            return [f"it has {len(parts)} schedules, not {len(self._schedulers)}"]
        pairs = enumerate(zip(self._schedulers, parts, strict=True))
        return [f"schedule {n}: {fault}" for n, (s, part) in pairs for fault in s._faults(part)]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for scheduler, part in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(part)


class SequentialLR(_Combined):
    """One schedule after another, each starting afresh at a milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        if len(milestones) != len(schedulers) - 1 or sorted(milestones) != list(milestones):
            raise ValueError(
                f"{len(schedulers)} schedules need {len(schedulers) - 1} rising milestones, "
                f"not {list(milestones)}"
            )
        self._milestones = list(milestones)
        self._restart()
        for _ in range(last_epoch + 1):
            self.step()

    def _restart(self) -> None:
        self.last_epoch = 0
        self._schedulers[bisect_right(self._milestones, 0)]._restart()
        self._last_lr = self._rates()

    def step(self) -> None:
        self._advance()
        current = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            current._restart()
        else:
            current.step()
        self._last_lr = self._rates()


class ChainedScheduler(_Combined):
    """Steps several schedules at once, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)

    def _restart(self) -> None:
        first, *others = self._schedulers
        first._restart()
        for scheduler in others:
            scheduler.last_epoch = -1
            scheduler._start()
        self._last_lr = self._rates()

    def step(self) -> None:
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()
