"""Finds `uop.<name>` at its first use: in core, in uop's own frontends, then in other plugins.

`__init__.pyi` gives the same names to editors. Only the last case loads the registry.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

from uop import errors
from uop.catalog import LAUNCHER_VARIABLES, NAMES

_DTYPES = (
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
)
_ERRORS = (name for name in vars(errors) if name.endswith("Error"))

CORE_NAMES = {
    **{name: ("uop.dtypes", name) for name in ("DType", *_DTYPES)},
    "bool": ("uop.dtypes", "bool_"),
    **{name: ("uop.errors", name) for name in _ERRORS},
    **{name: ("uop.settings", name) for name in ("Options", "current_options", "options")},
    "devices": ("uop.plugins.registry", "devices"),
    "profile": ("uop.runtime.profile", "profile"),
    "synchronize": ("uop.runtime.driver", "synchronize"),
    "world": ("uop.ranks", "world"),
}
"""The module and the attribute behind each of core's own names."""

_SPELLINGS = {
    **dict.fromkeys(("array", "tensor"), "asarray"),
    **dict.fromkeys(("concatenate", "cat", "hstack", "vstack"), "concat"),
    **dict.fromkeys(("transpose", "permute"), "permute_dims"),
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "clamp": "clip",
    "from_numpy": "from_dlpack",
    "gather": "take_along_axis",
    "manual_seed": "random.seed",
    "power": "pow",
    "rand": "random.uniform",
    "randn": "random.normal",
    "unique": "unique_values",
}
"""Ours, for the names that NumPy and PyTorch use."""


def resolve(name: str) -> object:
    if name == "__all__":
        return list_names()
    if name in CORE_NAMES:
        module, attribute = CORE_NAMES[name]
    elif name in NAMES:
        module, attribute = NAMES[name].require(f"uop.{name}"), name
    else:
        return _resolve_unlisted(name)
    value = getattr(import_module(module), attribute)
    setattr(sys.modules["uop"], name, value)
    return value


def _resolve_unlisted(name: str) -> object:
    if name.isidentifier() and not name.startswith("_"):
        # `from uop import ir` asks here before it imports, and must not load the plugins.
        if find_spec(f"uop.{name}") is not None:
            return import_module(f"uop.{name}")
        module = import_module("uop.plugins.registry").frontends().get(name)
        if module is not None:
            return getattr(import_module(module), name)
    hint = f". Use uop.{_SPELLINGS[name]}." if name in _SPELLINGS else ""
    raise AttributeError(f"module 'uop' has no attribute {name!r}{hint}")


def join_other_ranks() -> None:
    """At import, for a launcher leaves the others waiting if a rank fails before it has joined."""
    if any(name in os.environ for name in LAUNCHER_VARIABLES):
        import_module("uop.ranks").world()


def list_names() -> list[str]:
    """Core's names, and those of the frontends that are installed."""
    installed = {package for package in set(NAMES.values()) if package.is_installed()}
    known = (name for name, package in NAMES.items() if package in installed)
    return sorted({*CORE_NAMES, *known, *import_module("uop.plugins.registry").frontends()})
