"""Options: one frozen object, local to the thread or task, with defaults from the environment.

Every `Options` holds valid values. Its hash is computed once, and `options` gives the same object
for the same values, so it is a cheap key for a cache.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, fields, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from uop.errors import OptionError


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each option's default is read from `UOP_<NAME>`."""

    device: str | None = None
    """Where new tensors go. `None` is `cpu` if it is installed, else the first usable device."""
    math: Literal["default", "strict", "fast"] = "default"
    """Bound when an op is built. All the options below are bound when it is realized."""
    threads: int | None = None
    """`None` is every core that the process may use."""
    scheduler: str = "fuse"
    multi_output: bool = True
    optimize: bool = True
    """`False` skips every pass that is marked as an optimisation."""
    disabled_passes: tuple[str, ...] = ()
    decompose: bool = False
    """Decompose every op that can be, even where the device has it."""
    fast_division: bool = True
    target: str | None = None
    """Narrows the instruction set. Each backend names its own: `avx2` or `baseline` on `cpu`."""
    tune: float = 0
    """Seconds in which to measure other schedules for each new kernel."""
    verify: bool = False
    debug: int = 0
    """1 prints launches, 2 also ranges and reasons for staging, 3 also source, 4 also each pass."""
    cache_dir: str | None = None
    """`None` is the user's cache folder, and `""` turns the disk cache off."""

    def __post_init__(self) -> None:
        for name, domain in _DOMAINS.items():
            value = getattr(self, name)
            if not domain.contains(value):
                raise OptionError(f"option {name} must be {domain.description}, not {value!r}")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Options:
        """The defaults. An empty variable counts as unset, except `UOP_CACHE_DIR`."""
        values = {}
        for name, domain in _DOMAINS.items():
            variable = f"UOP_{name.upper()}"
            text = environment.get(variable)
            if text is None or (not text and name != "cache_dir"):
                continue
            values[name] = domain.parse(text)
            if not domain.contains(values[name]):
                raise OptionError(f"{variable} must be {domain.description}, not {text!r}")
        return cls(**values)

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _hash(self) -> int:
        return hash(self._values())

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # The hash of a string differs between processes, so the cached one must not travel.
        return partial(Options, **asdict(self)), ()


class Changes(TypedDict, total=False):
    """The keywords of `options`."""

    device: str | None
    math: Literal["default", "strict", "fast"]
    threads: int | None
    scheduler: str
    multi_output: bool
    optimize: bool
    disabled_passes: tuple[str, ...] | list[str]
    decompose: bool
    fast_division: bool
    target: str | None
    tune: float
    verify: bool
    debug: int
    cache_dir: str | os.PathLike[str] | None


class _Domain(NamedTuple):
    """The values that an option may have."""

    description: str
    contains: Callable[[Any], bool]
    parse: Callable[[str], Any] = str
    """Reads a variable. Text that it cannot read comes back unchanged, for `contains` to refuse."""


def _is_name(value: object) -> bool:
    return isinstance(value, str) and value != ""


def _parse_integer(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() and len(text) < 100 else text


def _parse_seconds(text: str) -> float | str:
    return float(text) if text.strip().replace(".", "", 1).isdecimal() else text


def _parse_switch(text: str) -> bool | str:
    word = text.strip().lower()
    if word in {"1", "true", "yes", "on"}:
        return True
    return False if word in {"0", "false", "no", "off"} else text


def _parse_names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


_SWITCH = _Domain("True or False", lambda value: isinstance(value, bool), _parse_switch)
_OPTIONAL_NAME = _Domain("a name or None", lambda value: value is None or _is_name(value))
_DOMAINS = {
    "device": _OPTIONAL_NAME,
    "math": _Domain(
        "'default', 'strict' or 'fast'",
        lambda value: _is_name(value) and value in {"default", "strict", "fast"},
    ),
    "threads": _Domain(
        "a positive integer or None",
        lambda value: value is None or (type(value) is int and value > 0),
        _parse_integer,
    ),
    "scheduler": _Domain("a name", _is_name),
    "multi_output": _SWITCH,
    "optimize": _SWITCH,
    "disabled_passes": _Domain(
        "a tuple of names",
        lambda value: isinstance(value, tuple) and all(map(_is_name, value)),
        _parse_names,
    ),
    "decompose": _SWITCH,
    "fast_division": _SWITCH,
    "target": _OPTIONAL_NAME,
    "tune": _Domain(
        "a number of seconds, or 0",
        lambda value: type(value) in (int, float) and value >= 0,
        _parse_seconds,
    ),
    "verify": _SWITCH,
    "debug": _Domain(
        "an integer from 0 to 4",
        lambda value: type(value) is int and 0 <= value <= 4,
        _parse_integer,
    ),
    "cache_dir": _Domain("a path or None", lambda value: value is None or isinstance(value, str)),
}

_active: ContextVar[Options | None] = ContextVar("uop.options", default=None)


@lru_cache(maxsize=1024)
def _interned(chosen: Options) -> Options:
    """The first equal object, so that a lookup by options stops at the test of identity."""
    return chosen


@cache
def _defaults() -> Options:
    return _interned(Options.from_environment(os.environ))


def current_options() -> Options:
    """The options of this thread or task. The environment is read once, at the first call."""
    return _active.get() or _defaults()


@contextmanager
def options(**changes: Unpack[Changes]) -> Iterator[Options]:
    """Change options for a block, in this thread or task. The others keep their values."""
    # The registry reads the current options, so it cannot be imported before they are defined.
    from uop.plugins.registry import check_names  # noqa: PLC0415

    chosen = _interned(replace(current_options(), **_normalized(changes)))
    token = _active.set(chosen)
    try:
        check_names(chosen, changes.keys())  # A device that this opens sees the new options.
        yield chosen
    finally:
        _active.reset(token)


def _normalized(changes: Mapping[str, Any]) -> dict[str, Any]:
    for name in changes:
        if name not in _DOMAINS:
            import difflib  # noqa: PLC0415

            close = difflib.get_close_matches(name, _DOMAINS, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"Use: {', '.join(_DOMAINS)}."
            raise OptionError(f"uop has no option {name!r}. {advice}")
    values = dict(changes)
    if isinstance(values.get("disabled_passes"), list):
        values["disabled_passes"] = tuple(values["disabled_passes"])
    if isinstance(values.get("cache_dir"), os.PathLike):
        values["cache_dir"] = os.fspath(values["cache_dir"])
    return values
