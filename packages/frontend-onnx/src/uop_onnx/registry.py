"""The table of operators: for each, a function from tensors and attributes to tensors.

A rule's signature is its whole contract. Inputs arrive by position, with `None` for one that is
left out, and attributes by name. An attribute that the signature lacks is refused at load, so none
is ever ignored, and so is a string that its `Literal` lacks. A rule never writes to an input.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, TypeVar, get_args, get_type_hints

from uop_onnx import ops

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """What a rule that has the parameter `call` is told about its node."""

    version: int
    """The version of the operator set."""
    outputs: int
    """How many outputs the node has. A rule may return more, and the rest are dropped."""
    types: tuple[int, ...]
    """The `TensorProto` element type of each input, or 0 for one that is not a tensor."""
    device: str


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    since: int = 1
    known: frozenset[int] = frozenset()
    moves: bool = False
    random: bool = False
    raw: bool = False
    untrained: frozenset[int] = frozenset()

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def choices(self, attribute: str) -> set[str]:
        """The strings that the attribute's annotation lists in a `Literal`. It may list none."""
        return _choices(self.function, attribute)


@functools.cache
def _choices(function: Callable[..., Any], attribute: str) -> set[str]:
    annotation = inspect.signature(function).parameters[attribute].annotation
    holder = SimpleNamespace(__annotations__={attribute: annotation})
    hints = get_type_hints(holder, inspect.unwrap(function).__globals__)
    pending, found = [hints[attribute]], set()
    while pending:
        if isinstance(part := pending.pop(), str):
            found.add(part)
        pending += get_args(part)
    return found


_RULES: dict[str, list[Rule]] = {}


def operator(
    name: str,
    *,
    since: int = 1,
    known: Iterable[str] = (),
    moves: bool = False,
    random: bool = False,
    raw: bool = False,
    untrained: Iterable[str] = (),
    groups: Mapping[str, Any] | None = None,
) -> Callable[[Function], Function]:
    """Register a rule for `name`, or `domain.name`, from the operator set `since` on.

    The inputs named in `known` decide shapes, and arrive as Python numbers or lists, just as
    attributes do. A rule that `moves` gives outputs of its first input's narrow type. A `random`
    one is never folded. A `raw` one takes its inputs as they are held, without making tensors.
    An initializer that is given for an input in `untrained` or `known` is never a weight.
    A parameter in `groups` takes that `NamedTuple`, each of whose fields is an attribute.
    """

    def register(function: Function) -> Function:
        position = list(inspect.signature(function).parameters).index
        read, kept = (frozenset(map(position, names)) for names in (known, untrained))
        flat = _with_fields(function, groups) if groups else function
        rule = Rule(flat, since, read, moves, random, raw, kept)
        _RULES.setdefault(name, []).append(rule)
        return function

    return register


def _with_fields(function: Callable[..., Any], groups: Mapping[str, Any]) -> Callable[..., Any]:
    """The same function, which takes each group's fields in place of the group."""

    @functools.wraps(function)
    def flat(*inputs: Any, **attributes: Any) -> Any:
        for name, group in groups.items():
            given = {key: attributes.pop(key) for key in group._fields if key in attributes}
            attributes[name] = group(**given)
        return function(*inputs, **attributes)

    own = [x for x in inspect.signature(function).parameters.values() if x.name not in groups]
    fields = [
        Parameter(key, Parameter.KEYWORD_ONLY, default=group._field_defaults[key], annotation=hint)
        for group in groups.values()
        for key, hint in get_type_hints(group).items()
    ]
    flat.__signature__ = inspect.Signature(own + fields)  # type: ignore[attr-defined]
    return flat


@functools.cache
def all_rules() -> dict[str, list[Rule]]:
    for module in pkgutil.iter_modules(ops.__path__):
        import_module(f"{ops.__name__}.{module.name}")
    return _RULES


def find_rule(name: str, version: int) -> Rule | None:
    fitting = [rule for rule in all_rules().get(name, ()) if rule.since <= version]
    return max(fitting, key=lambda rule: rule.since, default=None)
