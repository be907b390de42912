"""The base of every optimiser: groups of parameters, their state, and how both are saved.

Under `jit` a group's numbers are read again at each call, in any subclass, so a schedule works.
"""

from __future__ import annotations

import copy
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from uop.errors import GradientError, TraceError
from uop_tensor.gradients.history import History, Lost, state_of
from uop_tensor.gradients.transforms import no_grad
from uop_tensor.nn.loading import beside, is_array, refuse
from uop_tensor.nn.state import settle, zero_gradients
from uop_tensor.tensor import Tensor
from uop_tensor.tracing.trace import ACTIVE
from uop_tensor.tracing.watching import Watched, live, lookup, watch

Parameters = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]
Closure = Callable[[], Any]


class Group(UserDict[str, Any]):
    """Some parameters, under `"params"`, and their hyperparameters."""

    def __contains__(self, key: Any) -> bool:
        if key not in self.data:
            lookup(self.data, key)  # A step that went without it traces again once it is there.
        return key in self.data

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return watch(self.data[key]) if key == "params" else live(self.data, key)

    def __setitem__(self, key: str, value: Any) -> None:
        if ACTIVE.get() is not None:
            raise TraceError(
                f"an optimiser's {key!r} was set while jit traced, which a replay would not do "
                "again. Set it, or step the schedule, between calls."
            )
        self.data[key] = value


class States(dict[Tensor, dict[str, Any]]):
    """Each parameter's state, which starts empty. A trace watches those that it reads."""

    def __getitem__(self, parameter: Tensor) -> dict[str, Any]:
        return watch(self.setdefault(parameter, {}))


class Optimizer(Watched):
    """Subclass it and define `step`, which writes the parameters in place under `no_grad`."""

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor | Mapping):
            raise TypeError(
                "an optimiser takes an iterable of tensors or of dicts, such as "
                f"model.parameters(), not a {type(params).__name__}"
            )
        self.defaults = defaults
        self.state = States()
        self.param_groups: list[Group] = []
        given: list[Any] = list(_ordered(params))
        if not given:
            raise ValueError("the optimiser got no parameters")
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Optimise more parameters. Hyperparameters that the group lacks take their defaults."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError(f'a group is a dict with "params", not {type(param_group).__name__}')
        group, given = Group(), param_group["params"]
        items = [given] if isinstance(given, Tensor) else list(_ordered(given))
        group.data.update({"params": None, **self.defaults, **param_group})
        if items and all(isinstance(item, tuple) for item in items):
            group.data["param_names"] = [name for name, _ in items]
            items = [parameter for _, parameter in items]
        group.data["params"] = items
        seen = set(self._parameters())
        for position, parameter in enumerate(items):
            _require_leaf(parameter, position)
            if parameter in seen:
                raise ValueError(
                    f"parameter {position} of a group, of shape {parameter.shape}, is given twice"
                )
            seen.add(parameter)
        self._check(group.data)
        settle(*items)  # Or the first step would have a graph of its own, with the random draws.
        self.param_groups.append(group)

    def _check(self, options: Mapping[str, Any]) -> None:
        """Raise `ValueError` for hyperparameters that make no sense."""

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, before the next `backward` adds to them."""
        zero_gradients(self._parameters(), set_to_none)

    def step(self, closure: Closure | None = None) -> Any:
        """Update each parameter that has a gradient. Gives what `closure`, called first, gives."""
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state and the groups, with each parameter replaced by its number."""
        numbers = {parameter: n for n, parameter in enumerate(self._parameters())}
        with no_grad():
            state = {
                n: {key: copy.copy(value) for key, value in self.state[parameter].items()}
                for parameter, n in numbers.items()
                if self.state.get(parameter)
            }
        groups = [
            {**group.data, "params": [numbers[parameter] for parameter in group["params"]]}
            for group in self.param_groups
        ]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take up what `state_dict` gave, or raise `uop.StateError` and change nothing."""
        name = type(self).__name__
        refuse(name, [f"missing: {k!r}" for k in ("state", "param_groups") if k not in state_dict])
        groups, saved = state_dict["param_groups"], state_dict["state"]
        theirs, ours = ([len(g["params"]) for g in each] for each in (groups, self.param_groups))
        if theirs != ours:
            refuse(name, [f"its groups have {theirs} parameters, and the optimiser's {ours}"])
        numbers = [number for group in groups for number in group["params"]]
        owners = dict(zip(numbers, self._parameters(), strict=True))
        faults = [f"unexpected: the state of parameter {n!r}" for n in saved if n not in owners]
        refuse(name, [*faults, *self._faults(groups, saved, owners)])
        state = {owners[n]: self._restored(entries, owners[n]) for n, entries in saved.items()}
        settle(*(x for entries in state.values() for x in entries.values() if type(x) is Tensor))
        for group, options in zip(self.param_groups, groups, strict=True):
            group.update(copy.deepcopy({k: v for k, v in options.items() if k != "params"}))
        self.state = States(state)

    def _faults(
        self, groups: list[Any], saved: Mapping[Any, Any], owners: Mapping[Any, Tensor]
    ) -> Iterable[str]:
        """Why this kind of optimiser cannot take a state whose numbers name its `owners`."""
        return ()

    def _restored(self, entries: Mapping[str, Any], parameter: Tensor) -> dict[str, Any]:
        """On the parameter's device. Floats take its dtype too, but for a count of steps."""
        restored = {}
        for key, value in entries.items():
            if is_array(value):
                restored[key] = tensor = beside(value, parameter)
                if key != "step" and tensor.dtype.is_float:
                    restored[key] = tensor.astype(parameter.dtype)
            else:
                restored[key] = copy.deepcopy(value)
        return restored

    def __repr__(self) -> str:
        groups = [
            {key: len(value) if key == "params" else value for key, value in group.data.items()}
            for group in self.param_groups
        ]
        return f"{type(self).__name__}({groups})"


def _ordered(given: Any) -> Any:
    if isinstance(given, set | frozenset):
        raise TypeError("a set's order changes from run to run. Give the parameters as a list.")
    return given


def _require_leaf(parameter: object, position: int) -> None:
    if not isinstance(parameter, Tensor):
        raise TypeError(f"parameter {position} is a {type(parameter).__name__}, not a tensor")
    if isinstance(state_of(parameter._cell.current()), History | Lost):
        raise GradientError(
            f"parameter {position} was computed from another tensor, so it gets no .grad. "
            "Optimise a leaf: nn.Parameter(tensor)."
        )
