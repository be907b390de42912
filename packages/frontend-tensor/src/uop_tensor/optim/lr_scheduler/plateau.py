"""The schedule that follows a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, SupportsFloat

from uop_tensor.nn.functional.arguments import require_choice
from uop_tensor.optim.lr_scheduler.base import LRScheduler
from uop_tensor.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Scales the rate by `factor` once a metric has not improved for over `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        require_choice(mode, ("min", "max"), "mode")
        require_choice(threshold_mode, ("rel", "abs"), "threshold_mode")
        if not factor < 1:
            raise ValueError(f"ReduceLROnPlateau needs a factor below 1, not {factor}")
        self.mode, self.factor, self.patience = mode, factor, patience
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.cooldown, self.min_lrs, self.eps = cooldown, self._per_group(min_lr, "min_lr"), eps
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Note this epoch's metric, a number or a tensor of one element."""
        metric = float(metrics)
        self._advance()
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if len(self.min_lrs) != len(rates):  # A group was added since.
                given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
                self.min_lrs = self._per_group(given, "min_lr")
            rates = list(map(self._lowered, rates, self.min_lrs))
        self._set(rates)

    def _lowered(self, rate: float, least: float) -> float:
        lower = max(rate * self.factor, least)
        return lower if rate - lower > self.eps else rate
