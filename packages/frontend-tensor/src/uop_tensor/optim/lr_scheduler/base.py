"""What every schedule shares. It is plain Python, which sets `group["lr"]` between steps."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from uop.errors import TraceError
from uop_tensor.nn.loading import refuse
from uop_tensor.optim.optimizer import Optimizer
from uop_tensor.tracing.trace import ACTIVE


class LRScheduler:
    """Subclass it and define `get_lr`, from `last_epoch` and `base_lrs` or the present rates."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for position, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    f"group {position} has no 'initial_lr' to resume from at last_epoch="
                    f"{last_epoch}. Load the optimiser's state first."
                )
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._start()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a schedule needs an optimiser, not {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _start(self) -> None:
        self._is_starting = True
        self.step()
        self._is_starting = False

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _times(self, factor: float) -> list[float]:
        """The present rates, scaled. So several schedules on one optimiser multiply."""
        return [rate * factor for rate in self._rates()]

    def _set(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        self._last_lr = list(rates)

    def _advance(self) -> None:
        if ACTIVE.get() is not None:
            raise TraceError(
                "a schedule was stepped while jit traced, which a replay would not do again. Call "
                "its step() outside the jit function: the next call uses the new rate."
            )
        self.last_epoch += 1

    def _per_group(self, value: Any, name: str) -> list[Any]:
        count = len(self.optimizer.param_groups)
        if not isinstance(value, list | tuple):
            return [value] * count
        if len(value) != count:
            raise ValueError(f"{name} has {len(value)} values for {count} groups of parameters")
        return list(value)

    def get_lr(self) -> list[float]:
        """Each group's rate for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    def get_last_lr(self) -> list[float]:
        """Each group's rate, as this schedule last set it."""
        return self._last_lr

    def step(self) -> None:
        """Move on by one epoch, or one batch, and set the rates."""
        self._advance()
        self._set(self.get_lr())

    def _restart(self) -> None:
        """Take over from another schedule."""
        self._set(self.base_lrs)
        self.last_epoch = -1
        self._start()

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimiser, whose own state holds the present rates."""
        return {k: copy.deepcopy(v) for k, v in vars(self).items() if k not in self._unsaved()}

    def _unsaved(self) -> tuple[str, ...]:
        return ("optimizer", "_is_starting")

    def _faults(self, state: Mapping[str, Any]) -> list[str]:
        missing = [key for key in self.state_dict() if key not in state]
        if missing:
            return [f"missing: {', '.join(map(repr, missing))}"]
        theirs, ours = len(state["_last_lr"]), len(self.optimizer.param_groups)
        return [] if theirs == ours else [f"it is for {theirs} groups, not {ours}"]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take up what `state_dict` gave, or raise `uop.StateError` and change nothing."""
        refuse(type(self).__name__, self._faults(state_dict))
        kept = {key: value for key, value in state_dict.items() if key not in self._unsaved()}
        vars(self).update(copy.deepcopy(kept))


def require_positive(**counts: float) -> None:
    for name, count in counts.items():
        if not count > 0:
            raise ValueError(f"a schedule's {name} must be positive, not {count}")
