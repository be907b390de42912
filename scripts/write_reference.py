"""Writes docs/reference/ from the signatures and docstrings of the public names.

It writes nothing if one of them has no docstring. The tests fail while a page is stale.
"""

import inspect
import re
import sys
import types
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import uop

CHECKOUT = Path(__file__).parents[1]
FOLDER = CHECKOUT / "docs" / "reference"
MODULES = {
    "uop": ("uop",),
    "linalg": ("uop.linalg",),
    "random": ("uop.random",),
    "nn": ("uop.nn", "uop.nn.init", "uop.nn.utils"),
    "functional": ("uop.nn.functional",),
    "onnx": ("uop.onnx", "uop.onnx.backend"),
    "optim": ("uop.optim", "uop.optim.lr_scheduler"),
}
"""The modules on each page. `Tensor` and the kernel frontend's names have pages of their own."""
PRIVATE = (CHECKOUT / "tests" / "promises" / "private.txt").read_text(encoding="utf-8").splitlines()
NOT_CONSTRUCTED = (uop.Tensor, uop.DType, uop.Kernel, uop.onnx.Model, uop.onnx.Port)
NOTICE = "<!-- Written from docstrings by `nox -s reference`. -->"


class Entry(NamedTuple):
    name: str
    parameters: str
    text: str
    is_member: bool = False


def parameters_of(value: Any) -> str:
    """With no annotations, and none of the arguments that exist only to be refused."""
    if isinstance(value, property | cached_property):
        return ""
    if inspect.isclass(value):
        if issubclass(value, BaseException) or value in NOT_CONSTRUCTED:
            return ""
        value = (lambda: None) if value.__init__ is object.__init__ else value.__init__
    shown = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(value).parameters.values()
        if p.name not in ("self", "cls") and p.annotation != "Never"
    ]
    return re.sub(r"<class '(\w+)'>", r"\1", str(inspect.Signature(shown)))


def entry_of(name: str, value: Any, is_member: bool = False) -> Entry:
    text = " ".join((value.__doc__ or "").split())
    is_made_up = text.startswith(f"{name}(")  # As a dataclass's is, when it has none.
    return Entry(name, parameters_of(value), "" if is_made_up else text, is_member)


def members_of(kind: type, public: set[type]) -> Iterator[Entry]:
    """Its methods and properties, but for those that a public base describes."""
    bases = public.intersection(kind.__mro__[1:])
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        member = getattr(member, "__func__", member)
        function = getattr(member, "fget", getattr(member, "func", member))
        if name.startswith("_") or f"{kind.__name__}.{name}" in PRIVATE:
            continue
        if not (inspect.isfunction(function) and function.__module__.startswith("uop")):
            continue
        only_refuses = function.__annotations__.get("return") in ("Never", "NoReturn")
        inherited = [inspect.getattr_static(base, name) for base in bases if hasattr(base, name)]
        if not (only_refuses or member in inherited or (inherited and not member.__doc__)):
            yield entry_of(name, member, is_member=True)


def collect() -> dict[str, dict[str, dict[str, Any]]]:
    """For each page and each of its sections, the values by their names."""
    pages: dict[str, dict[str, dict[str, Any]]] = {}
    for page, modules in MODULES.items():
        for path in modules:
            module = resolve_name(path)
            for name in sorted(module.__all__):
                value = getattr(module, name)
                if value is uop.Tensor:
                    place, section = "tensor", "uop.Tensor"
                elif getattr(value, "__module__", "").startswith("uop_kernel"):
                    place, section = "kernels", "uop: kernels"
                else:
                    place, section = page, path
                if not isinstance(value, types.ModuleType):
                    pages.setdefault(place, {}).setdefault(section, {})[name] = value
    return pages


def render() -> tuple[dict[str, str], list[str]]:
    """Each file's text, and the names that have no docstring."""
    pages = collect()
    values = (x for page in pages.values() for section in page.values() for x in section.values())
    public = set(filter(inspect.isclass, values))
    files, missing = {}, []
    index = [NOTICE, "", "# API reference", "", "| page | names |", "| --- | --- |"]
    for page, sections in sorted(pages.items()):
        lines = [NOTICE]
        for title, named in sections.items():
            lines += ["", f"# {title}", ""]
            if constants := [name for name, value in named.items() if not callable(value)]:
                lines += ["Constants: " + " ".join(f"`{name}`" for name in constants), ""]
            for name in (name for name in named if name not in constants):
                members = members_of(named[name], public) if inspect.isclass(named[name]) else ()
                for entry in (entry_of(name, named[name]), *members):
                    bullet = "  -" if entry.is_member else "-"
                    lines.append(f"{bullet} **`{entry.name}{entry.parameters}`** {entry.text}")
                    if not entry.text:
                        missing.append(f"{name}.{entry.name}" if entry.is_member else name)
        files[f"{page}.md"] = "\n".join(lines) + "\n"
        index.append(f"| [{page}]({page}.md) | {'; '.join(sections)} |")
    return files | {"README.md": "\n".join(index) + "\n"}, missing


def main() -> None:
    files, missing = render()
    if missing:
        sys.exit(f"These public names have no docstring: {' '.join(missing)}")
    FOLDER.mkdir(exist_ok=True)
    for path in FOLDER.glob("*.md"):
        path.unlink()
    for name, text in files.items():
        (FOLDER / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
