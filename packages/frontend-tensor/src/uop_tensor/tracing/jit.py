"""`jit`: a function that is traced once for each signature, and replayed after that."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ParamSpec, TypeVar, overload

from uop.settings import current_options
from uop.signatures import signature_of
from uop_tensor.gradients.history import RECORDING
from uop_tensor.tracing import trees
from uop_tensor.tracing.arguments import Arguments
from uop_tensor.tracing.recording import Recording
from uop_tensor.tracing.replays import record
from uop_tensor.tracing.shortcuts import DECLINED, Shortcut
from uop_tensor.tracing.symbols import forced
from uop_tensor.tracing.trace import ACTIVE

P = ParamSpec("P")
R = TypeVar("R")
Static = int | str | Iterable[int | str]

MAX_SIGNATURES = 64
MAX_RECORDINGS = 32
"""For one signature. They differ in their guards, and are tried in turn."""
MAX_SHORTCUTS = 3
"""Those of the latest recordings to be replayed, which are tried before anything else."""


@overload
def jit(function: Callable[P, R], /, static: Static = ()) -> Callable[P, R]: ...
@overload
def jit(*, static: Static = ()) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def jit(function: Any = None, /, static: Static = ()) -> Any:
    """Trace `function` at its first call with each signature, and replay the compiled trace after.

    Numeric arguments are symbols, except those whose position or name is in `static`.
    """
    if function is None:
        return functools.partial(jit, static=static)
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    names = _static_names(function, static)
    cache: dict[Hashable, tuple[Recording, ...]] = {}
    shortcuts: tuple[Shortcut, ...] = ()

    @functools.wraps(function, updated=())
    def traced(*args: Any, **kwargs: Any) -> Any:
        nonlocal shortcuts
        for shortcut in shortcuts:
            if (result := shortcut(args, kwargs)) is not DECLINED:
                if shortcut is not shortcuts[0]:
                    shortcuts = _with_first(shortcut, shortcuts)
                return result
        leaves, structure = trees.flatten((args, kwargs))
        fixed = _static_leaves(args, kwargs, names) if names else []
        if ACTIVE.get() is not None:
            if fixed:
                leaves = [forced(x) if n in fixed else x for n, x in enumerate(leaves)]
                args, kwargs = trees.unflatten(leaves, structure)
            return function(*args, **kwargs)

        arguments = Arguments(leaves, fixed)
        key = (structure, arguments.signature, current_options(), RECORDING.get())
        recordings = cache.pop(key, ())  # It goes back in at the end, as the most recent.
        try:
            for recording in recordings:
                if (values := recording.scalars_for(arguments)) is not None:
                    break
            else:
                recording = record(function, arguments, structure)
                values = recording.scalars_for(arguments)
                recordings = (recording, *recordings[: MAX_RECORDINGS - 1])
        finally:
            cache[key] = recordings
            if len(cache) > MAX_SIGNATURES:
                cache.pop(list(cache)[0], None)  # noqa: RUF015 (an iterator would race other threads)
        if values is None or not recording.can_replay(arguments):
            return function(*args, **kwargs)
        result = recording.replay(arguments, values)
        if (latest := recording.shortcut(arguments, structure)) is not None:
            shortcuts = _with_first(latest, shortcuts)
        return result

    return traced


def _with_first(latest: Shortcut, shortcuts: tuple[Shortcut, ...]) -> tuple[Shortcut, ...]:
    return (latest, *[other for other in shortcuts if other is not latest])[:MAX_SHORTCUTS]


def _static_names(function: Callable[..., Any], static: Static) -> frozenset[int | str]:
    """Each static parameter by both its position and its name, since a call may use either."""
    given = [static] if isinstance(static, int | str) else list(static)
    if not given:
        return frozenset()
    parameters = signature_of(function).parameters.values()
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    kinds = {p.kind for p in parameters}
    names = set(given)
    for item in given:
        if item in positional:
            names.add(positional.index(str(item)))
        elif isinstance(item, int) and 0 <= item < len(positional):
            names.add(positional[item])
        elif not (
            any(p.name == item for p in parameters)
            or (isinstance(item, str) and inspect.Parameter.VAR_KEYWORD in kinds)
            or (isinstance(item, int) and item >= 0 and inspect.Parameter.VAR_POSITIONAL in kinds)
        ):
            listed = ", ".join(p.name for p in parameters)
            raise TypeError(f"static names {item!r}, but the function's parameters are ({listed})")
    return frozenset(names)


def _static_leaves(
    args: tuple[Any, ...], kwargs: dict[str, Any], names: frozenset[int | str]
) -> list[int]:
    positions: list[int] = []
    start = 0
    for name, value in (*enumerate(args), *kwargs.items()):
        stop = start + len(trees.flatten(value)[0])
        positions.extend(range(start, stop) if name in names else ())
        start = stop
    return positions
