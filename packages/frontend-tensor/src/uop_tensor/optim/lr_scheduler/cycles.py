"""Schedules that follow a cosine, or rise and then fall."""
# ruff: noqa: N803 (the arguments have PyTorch's names)

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from uop_tensor.nn.functional.arguments import require_choice, require_probability
from uop_tensor.optim.lr_scheduler.base import LRScheduler, require_positive
from uop_tensor.optim.optimizer import Optimizer


def _left(progress: float) -> float:
    """Half a cosine, from 1 at the progress 0 to 0 at 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine of `T_max` epochs."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        require_positive(T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, low, rates = self.last_epoch, self.eta_min, self._rates()
        if self._is_starting:
            return rates
        now = _left(epoch / self.T_max)
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:  # It rises from the very bottom.
            return [r + (base - low) * now for r, base in zip(rates, self.base_lrs, strict=True)]
        return [(rate - low) * now / _left((epoch - 1) / self.T_max) + low for rate in rates]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines, the first of `T_0` epochs and each `T_mult` times as long as the last."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        require_positive(T_0=T_0, T_mult=T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """`epoch` may have a fraction, to step after each batch."""
        if epoch is not None and epoch < 0:
            raise ValueError(f"an epoch is at least 0, not {epoch}")
        self._advance()
        self.T_cur, self.T_i = self.last_epoch if epoch is None else epoch, self.T_0
        self.last_epoch = math.floor(self.T_cur)
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set(self.get_lr())

    def get_lr(self) -> list[float]:
        left = _left(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * left for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and then lowers it, while the momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        require_positive(total_steps=total_steps)
        require_probability(pct_start, "pct_start")
        require_choice(anneal_strategy, ("cos", "linear"), "anneal_strategy")
        if cycle_momentum and not optimizer.defaults.keys() & {"momentum", "betas"}:
            raise ValueError("cycle_momentum needs an optimiser that has momentum or betas")
        self.total_steps, self.cycle_momentum = total_steps, cycle_momentum
        self._anneal_func_type = anneal_strategy
        peak = pct_start * total_steps - 1
        ends = [peak, *([2 * peak] if three_phase else []), total_steps - 1]
        rates = ["initial_lr", "max_lr", *(["initial_lr"] if three_phase else []), "min_lr"]
        momenta = ["max_momentum", "base_momentum", "max_momentum", "max_momentum"]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": end, "start_lr": rates[n], "end_lr": rates[n + 1]}
            | {"start_momentum": momenta[n], "end_momentum": momenta[n + 1]}
            for n, end in enumerate(ends)
        ]
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        limits = {name: self._per_group(value, name) for name, value in given.items()}
        for n, group in enumerate(optimizer.param_groups if last_epoch == -1 else ()):
            group.update({name: values[n] for name, values in limits.items()})
            group["initial_lr"] = group["max_lr"] / div_factor
            group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def _values(self, kind: str) -> list[float]:
        start = 0.0
        for phase in self._schedule_phases:
            end = phase["end_step"]
            if self.last_epoch <= end or phase is self._schedule_phases[-1]:
                break
            start = end
        progress = (self.last_epoch - start) / (end - start) if end != start else 1
        left = _left(progress) if self._anneal_func_type == "cos" else 1 - progress
        first, last = phase[f"start_{kind}"], phase[f"end_{kind}"]
        return [g[last] + (g[first] - g[last]) * left for g in self.optimizer.param_groups]

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR was stepped more than its {self.total_steps} total_steps")
        return self._values("lr")

    def step(self) -> None:
        super().step()
        if self.cycle_momentum:
            for group, m in zip(self.optimizer.param_groups, self._values("momentum"), strict=True):
                if "betas" in group:
                    group["betas"] = (m, *group["betas"][1:])
                else:
                    group["momentum"] = m
