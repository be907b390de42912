"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from uop_tensor.elementwise import where
from uop_tensor.nn.functional.precision import wide
from uop_tensor.optim.optimizer import Group, Parameters
from uop_tensor.optim.rules import Rule, State, require_at_least_zero
from uop_tensor.tensor import Tensor


class SGD(Rule):
    """Gradient descent, with momentum and weight decay. `foreach` and `fused` change nothing."""

    _essential = ("lr", "momentum")
    _kept = ("momentum_buffer",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check(self, options: Mapping[str, Any]) -> None:
        require_at_least_zero(options, "lr", "momentum", "weight_decay")
        if options["nesterov"] and (options["momentum"] == 0 or options["dampening"] != 0):
            raise ValueError(
                f"nesterov needs momentum > 0 and dampening == 0, not {options['momentum']} and "
                f"{options['dampening']}"
            )

    def _entries(self, group: Group, state: State) -> Sequence[str]:
        if group["momentum"] == 0:
            return ()
        # The first gradient is not dampened, so a count must tell which is the first.
        counts = group["dampening"] != 0 and "momentum_buffer" not in state
        return ("step", "momentum_buffer") if counts else ("momentum_buffer",)

    def _updated(
        self, group: Group, value: Tensor, gradient: Tensor, state: State, *constants: Tensor
    ) -> Tensor:
        rate: float = group["lr"]
        momentum = group["momentum"]
        if group["weight_decay"] != 0:
            gradient = gradient + value * group["weight_decay"]
        if momentum != 0:
            fresh = gradient * (1 - group["dampening"]) if group["dampening"] != 0 else gradient
            fresh = where(state["step"] == 1, gradient, fresh) if "step" in state else fresh
            velocity = wide(state["momentum_buffer"]) * momentum + fresh
            state["momentum_buffer"][...] = velocity
            gradient = gradient + velocity * momentum if group["nesterov"] else velocity
        return value - gradient * rate
