"""What the built-in optimisers share: the loop over parameters, and their counts of steps.

Parameters that have always stepped together share one count, so a correction that depends on it is
computed once for all. The first step has the same graph as every later one, as a trace needs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from uop import dtypes
from uop_tensor.creation import full, zeros, zeros_like
from uop_tensor.gradients.history import recording
from uop_tensor.nn.functional.precision import wide
from uop_tensor.nn.loading import misfit
from uop_tensor.nn.state import settle
from uop_tensor.optim.optimizer import Closure, Group, Optimizer
from uop_tensor.tensor import Tensor
from uop_tensor.tracing.watching import outside_trace

State = dict[str, Tensor]


class Rule(Optimizer):
    """An optimiser whose state is a `"step"` and tensors like the parameter, all first zero."""

    _essential: ClassVar[tuple[str, ...]]
    """The options by whose absence another optimiser's state is known."""
    _kept: ClassVar[tuple[str, ...]]
    """The keys of every parameter that has any state."""

    def _entries(self, group: Group, state: State) -> Sequence[str]:
        """The keys that a parameter's state must have, given those that it has."""
        raise NotImplementedError

    def _constants(self, group: Group, step: Tensor) -> tuple[Tensor, ...]:
        """What all of a group's parameters need at this step, in its dtype."""
        return ()

    def _updated(
        self, group: Group, value: Tensor, gradient: Tensor, state: State, *constants: Tensor
    ) -> Tensor:
        """A parameter's next value. Writes the state, whose `"step"` has counted this one."""
        raise NotImplementedError

    def step(self, closure: Closure | None = None) -> Any:
        with recording(True):
            loss = closure and closure()
        groups = {p: g for g in self.param_groups for p in g["params"] if p.grad is not None}
        self._prepare(groups)
        states = {parameter: self.state[parameter] for parameter in groups}
        with recording(False):
            for count in dict.fromkeys(s["step"] for s in states.values() if "step" in s):
                count += 1  # noqa: PLW2901
            self._update(groups, states)
        settle(*groups, *(tensor for state in states.values() for tensor in state.values()))
        return loss

    def _update(self, groups: Mapping[Tensor, Group], states: Mapping[Tensor, State]) -> None:
        constants: dict[object, tuple[Tensor, ...]] = {}
        for parameter, group in groups.items():
            assert parameter.grad is not None
            value, gradient, state = wide(parameter), wide(parameter.grad), states[parameter]
            step = state.get("step")
            if (key := (id(group), id(step), value.dtype)) not in constants:
                constants[key] = () if step is None else self._constants(group, step.astype(key[2]))
            gradient = -gradient if group["maximize"] else gradient
            parameter[...] = self._updated(group, value, gradient, state, *constants[key])

    def _prepare(self, groups: Mapping[Tensor, Group]) -> None:
        """Make the state that is missing, and part a count whose sharers no longer all step."""
        states = self.state
        needed = {p: self._entries(group, states.get(p, {})) for p, group in groups.items()}
        idle = {state.get("step") for p, state in states.items() if p not in groups}
        counts: dict[object, Tensor] = {}
        made = []
        with outside_trace():
            for parameter, keys in needed.items():
                state, device = states[parameter], parameter.device
                if "step" in state and (old := state["step"]) in idle:
                    state["step"] = counts.setdefault(old, old.copy())
                for key in keys:
                    if key == "step" and key not in state:
                        state[key] = counts.setdefault(device, zeros((), device=device))
                    elif key not in state:
                        made.append(state.setdefault(key, zeros_like(parameter)))
            settle(*made, *counts.values())

    def _faults(
        self, groups: list[Any], saved: Mapping[Any, Any], owners: Mapping[Any, Tensor]
    ) -> Iterable[str]:
        for position, group in enumerate(groups):
            if missing := [key for key in self._essential if key not in group]:
                yield f"group {position} lacks {', '.join(map(repr, missing))}"
            for number in filter(saved.get, group["params"]):
                state, shape = saved[number], owners[number].shape
                yield from (f"parameter {number} lacks {k!r}" for k in self._kept if k not in state)
                for key, value in state.items():
                    is_count = key == "step" and isinstance(value, int | float)
                    if not is_count and (fault := misfit(value, () if key == "step" else shape)):
                        yield f"{key!r} of parameter {number} {fault}"

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        counts: dict[tuple[str, float], Tensor] = {}
        for parameter, state in self.state.items():
            if "step" in state:
                device, steps = parameter.device, float(state["step"])
                count = full((), steps, dtypes.float32, device=device)
                state["step"] = counts.setdefault((device, steps), count)
        settle(*counts.values())


def require_at_least_zero(options: Mapping[str, Any], *names: str) -> None:
    for name in names:
        if not options[name] >= 0:
            raise ValueError(f"an optimiser's {name} is at least 0, not {options[name]}")
