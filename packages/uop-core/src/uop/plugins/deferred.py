"""Callables that import their code at the first call, so that a plugin is cheap to load."""

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from typing import Any

from uop.errors import PluginError


class Deferred:
    """Stands for an attribute of a module that may not have been imported yet."""

    def __init__(self, module: str, attribute: str) -> None:
        self.module = module
        self.attribute = attribute

    @cached_property
    def _target(self) -> Any:
        return attrgetter(self.attribute)(import_module(self.module))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._target(*args, **kwargs)

    def __repr__(self) -> str:
        return f"lazy('{self.module}:{self.attribute}')"


def lazy(reference: str) -> Callable[..., Any]:
    """The callable that `"module:attribute"` names, imported when it is first called."""
    module, _, attribute = reference.partition(":")
    if not module or not attribute:
        raise PluginError(f"lazy takes 'module:attribute', not {reference!r}")
    return Deferred(module, attribute)
