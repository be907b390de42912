"""The table from a function that a kernel may call to the code that builds its meaning."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from uop_kernel.source import RefusalError
from uop_kernel.translate.arrays import stored
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.values import Number, Value, is_scalar

Function = TypeVar("Function", bound=Callable[..., Value])


@dataclass(frozen=True)
class Rule:
    name: str
    build: Callable[..., Value]
    """It takes the builder, then the arguments as the user writes them."""
    bound: tuple[Value, ...] = ()
    """The owner, for a method."""
    is_numpys: bool = False

    def call(self, builder: Builder, args: Sequence[Value], keywords: dict[str, Value]) -> Value:
        try:
            result = self.build(builder, *self.bound, *args, **keywords)
        except TypeError:
            self._explain(builder, (*self.bound, *args), keywords)
            raise
        return _as_numpys(builder, result) if self.is_numpys and is_scalar(result) else result

    def _explain(self, builder: Builder, args: Sequence[Value], keywords: dict[str, Value]) -> None:
        signature = inspect.signature(self.build)
        try:
            signature.bind(builder, *args, **keywords)
        except TypeError as error:
            names = ", ".join(list(signature.parameters)[1 + len(self.bound) :])
            raise RefusalError(
                f"cannot call `{self.name}` like this: {error}",
                f"In a kernel it is `{self.name}({names})`.",
            ) from None


def _as_numpys(builder: Builder, result: Value) -> Value:
    """NumPy gives its own integers and bools, also for Python's. A float stays weak, and narrow."""
    dtype = builder.scalars.type_of(result).dtype
    return result if dtype.is_float else Number(builder.scalars.node(result, stored(dtype)))


_RULES: dict[int, tuple[object, Rule]] = {}
METHODS: dict[str, Callable[..., Value]] = {}


def define(target: Any, build: Callable[..., Value]) -> None:
    is_numpys = getattr(target, "__module__", "numpy").startswith("numpy")  # A ufunc may have none.
    _RULES[id(target)] = target, Rule(target.__name__, build, is_numpys=is_numpys)


def stands_for(*targets: Any) -> Callable[[Function], Function]:
    """A target is a function, or the name of a method of arrays and numbers."""

    def register(build: Function) -> Function:
        for target in targets:
            if isinstance(target, str):
                METHODS[target] = build
            else:
                define(target, build)
        return build

    return register


def rule_for(function: object) -> Rule | None:
    if isinstance(function, Rule):
        return function
    entry = _RULES.get(id(function))
    return entry[1] if entry else None
