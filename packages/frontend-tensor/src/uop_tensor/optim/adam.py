"""Adam, with weight decay in the gradient or apart from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from uop_tensor.creation import full_like
from uop_tensor.elementwise import expm1, log1p, maximum, sqrt
from uop_tensor.nn.functional.precision import wide
from uop_tensor.optim.optimizer import Group, Parameters
from uop_tensor.optim.rules import Rule, State, require_at_least_zero
from uop_tensor.tensor import Tensor


class Adam(Rule):
    """Steps of about `lr`, by running moments of the gradient. `foreach` and `fused` do nothing."""

    _essential = ("lr", "betas")
    _kept = ("step", "exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check(self, options: Mapping[str, Any]) -> None:
        require_at_least_zero(options, "lr", "eps", "weight_decay")
        if len(options["betas"]) != 2 or not all(0 <= beta < 1 for beta in options["betas"]):
            raise ValueError(f"betas are two numbers in [0, 1), not {options['betas']}")

    def _entries(self, group: Group, state: State) -> Sequence[str]:
        return (*self._kept, "max_exp_avg_sq") if group["amsgrad"] else self._kept

    def _constants(self, group: Group, step: Tensor) -> tuple[Tensor, ...]:
        """Corrections for the moments' start at zero."""
        first, second = (-expm1(step * log1p(full_like(step, b - 1))) for b in group["betas"])
        return (group["lr"] / first).contiguous(), (1 / sqrt(second)).contiguous()

    def _updated(
        self, group: Group, value: Tensor, gradient: Tensor, state: State, *constants: Tensor
    ) -> Tensor:
        (beta1, beta2), decay, (rate, correction) = group["betas"], group["weight_decay"], constants
        if decay != 0 and group["decoupled_weight_decay"]:
            value = value * (1 - group["lr"] * decay)
        elif decay != 0:
            gradient = gradient + value * decay
        mean: Tensor = wide(state["exp_avg"]) * beta1 + gradient * (1 - beta1)
        square = wide(state["exp_avg_sq"]) * beta2 + gradient * gradient * (1 - beta2)
        state["exp_avg"][...], state["exp_avg_sq"][...] = mean, square
        if group["amsgrad"]:
            square = state["max_exp_avg_sq"][...] = maximum(state["max_exp_avg_sq"], square)
        spread: Tensor = sqrt(square) * correction + group["eps"]
        return value - mean * rate / spread


class AdamW(Adam):
    """`Adam` whose weight decay shrinks the weights directly."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        options = (lr, betas, eps, weight_decay, amsgrad)
        super().__init__(params, *options, maximize=maximize, decoupled_weight_decay=True)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group in self.param_groups:  # The state may be Adam's.
            group["decoupled_weight_decay"] = True
