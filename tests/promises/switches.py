"""What is public but is no name of Python: hooks, passes, variables, flags and extras.

Each fact is a name and what is promised of it, as in `python_names`.
"""

import argparse
import ast
import re
import tomllib
from functools import cache
from types import SimpleNamespace
from unittest import mock

import uop
from promises.python_names import signature_of
from support.manuals import CHECKOUT
from uop.ir import Stage
from uop.plugins import hookspecs, registry
from uop_conformance.plugin import pytest_load_initial_conftests

_PARSING = "parse_args", "parse_intermixed_args"


def _plugins():
    yield "hooks.version", f" {hookspecs.HOOKS_VERSION}"
    for name, hook in vars(hookspecs).items():
        if name.startswith("uop_") and not name.startswith("uop_private_"):
            yield f"hook.{name}", signature_of(hook)
    for stage in Stage:
        for step in registry.get_passes(stage, uop.Options()):
            yield f"pass.{step.name}", f" of {stage.name}"
    for plugin in registry.plugins():
        yield from ((f"device.{name}", "") for name in plugin.devices)
        yield from ((f"scheduler.{name}", "") for name in plugin.schedulers)


@cache
def _variables():
    """Those that the options ask for, and those that any source spells out."""
    asked = []
    uop.Options.from_environment(SimpleNamespace(get=asked.append))
    for path in CHECKOUT.glob("packages/*/src/**/*.py"):
        asked += re.findall(r'"(UOP_[A-Z_]+)"', path.read_text(encoding="utf-8"))
    return [(f"variable.{name}", "") for name in asked]


class _ParsingError(Exception):
    """Stops a command when it has made its parser, and holds that."""


def _stop(parser, *_):
    raise _ParsingError(parser)


def _commands():
    for name, command in registry.commands().items():
        try:
            with mock.patch.multiple(argparse.ArgumentParser, **dict.fromkeys(_PARSING, _stop)):
                command([])
        except _ParsingError as stopped:
            actions = stopped.args[0]._actions
        places = [f"{x.dest}{x.nargs or ''}" for x in actions if not x.option_strings]
        yield f"command.{name}", "".join(f" {place}" for place in places)
        for action in actions:
            yield from ((f"command.{name}.{choice}", "") for choice in action.choices or ())
            detail = " is a switch" if action.nargs == 0 else f" defaults to {action.default}"
            detail += ", and is required" * action.required
            yield from ((f"command.{name}.{flag}", detail) for flag in action.option_strings)
    parser = mock.Mock()
    pytest_load_initial_conftests(parser, ["uop_conformance"])
    for call in parser.getgroup().addoption.call_args_list:
        yield from ((f"pytest.{flag}", "") for flag in call.args)


def _torch_options():
    """Read from the source, so that the list is the same where PyTorch is not installed."""
    for path in CHECKOUT.glob("packages/frontend-torch/src/**/*.py"):
        text = path.read_text(encoding="utf-8")
        for node in ast.parse(text).body if "class Settings" in text else ():
            if isinstance(node, ast.ClassDef) and node.name == "Settings":
                for field in (x for x in node.body if isinstance(x, ast.AnnAssign)):
                    default = ast.unparse(field.value)
                    yield f"torch.compile.{field.target.id}", f" defaults to {default}"


def _packages():
    for path in (CHECKOUT / "pyproject.toml", *CHECKOUT.glob("packages/*/pyproject.toml")):
        project = tomllib.loads(path.read_text(encoding="utf-8"))["project"]
        name, extras = project["name"], project.get("optional-dependencies", ())
        yield from ((f"install.{name}{extra}", "") for extra in ("", *(f"[{x}]" for x in extras)))
        yield from ((f"script.{script}", "") for script in project.get("scripts", ()))
        backends = project.get("entry-points", {}).get("torch_dynamo_backends", ())
        yield from ((f"torch.backend.{backend}", "") for backend in backends)


def facts():
    for source in (_plugins, _variables, _commands, _torch_options, _packages):
        yield from ((name, detail, False) for name, detail in source())
