"""The public names of Python as they are now, spelled alike on every version of Python.

A fact is a name and what is promised of it. Annotations are left out, and so is all that Python
itself adds to a class.
"""

import ast
import collections.abc
import enum
import inspect
import re
import sys
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name

import uop
from support.manuals import read_page
from uop.plugins.loading import Failure

MODULES = re.findall(r"^\| `(uop[\w.]*)` \|", read_page("compatibility.md"), re.MULTILINE)
PRIVATE = set(Path(__file__).with_name("private.txt").read_text().splitlines()[1:])
NOT_CONSTRUCTED = {"Block", "DType", "Kernel", "Model", "Port", "Profile", "Record", "Tensor"}
NOT_CONSTRUCTED |= {"LazyArray", "uop.runtime.profile.Transfer"}
IMPLEMENTED_BY_PLUGINS = {"Device", "Event", "ImmediateQueue", "LazyArray", "Memory", "Queue"}
IMPLEMENTED_BY_PLUGINS |= {"Transport"}
_MACHINERY = re.compile(
    r"_(?!_)|__(class_getitem|del|init|init_subclass|new|post_init|reduce|reduce_ex|slots|"
    r"[gs]etattr|delattr|getattribute|[gs]etstate|weakref|repr|str|dir)__"
)


def _spelled(default):
    if isinstance(default, enum.Enum):
        return f"{type(default).__name__}.{default.name}"
    if inspect.isclass(default):
        return default.__name__
    is_plain = isinstance(default, bool | int | float | str | tuple | uop.DType | None)
    return repr(default) if is_plain else "..."


class _Text(str):
    __repr__ = str.__str__


@cache
def signature_of(function, *, is_method=False, owner=""):
    """With none of the parameters that are private, or that exist only to be refused."""
    kept = []
    for p in list(inspect.signature(function).parameters.values())[is_method:]:
        is_refused = re.fullmatch(r"(typing\.)?Never", str(p.annotation))
        if not (is_refused or f"{owner}({p.name})" in PRIVATE):
            default = p.empty if p.default is p.empty else _Text(_spelled(p.default))
            kept.append(p.replace(annotation=p.empty, default=default))
    return str(inspect.Signature(kept))


@cache
def _definitions(module):
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}


@cache
def _declared(kind):
    """What its source defines in its body, and assigns to `self`."""
    names = set()
    definition = _definitions(kind.__module__)[kind.__name__]
    for statement in definition.body:
        if isinstance(statement, ast.FunctionDef):
            names.add(statement.name)
        for node in ast.walk(statement):
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    names.add(name)
                case ast.Name(name, ast.Store()) if not isinstance(statement, ast.FunctionDef):
                    names.add(name)
    return names


def _members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("uop")]
    names = {name for base in ours for name in _declared(base)}
    names |= {name for base in ours for name in vars(base) if not name.startswith("_")}
    members = {}
    for name in sorted(names):
        if _MACHINERY.match(name) or any(f"{base.__name__}.{name}" in PRIVATE for base in ours):
            continue
        member = inspect.getattr_static(kind, name, None)
        function = getattr(member, "fget", getattr(member, "__func__", member))
        if not inspect.isfunction(function) or isinstance(member, cached_property):
            members[name] = ""
        elif re.search(r"Never|NoReturn", str(function.__annotations__.get("return"))):
            continue
        elif isinstance(member, property):
            members[name] = ""
            if member.fset:
                members[f"{name}="] = ""
        else:
            is_method = not isinstance(member, staticmethod)
            members[name] = signature_of(function, is_method=is_method)
            if kind.__name__ in IMPLEMENTED_BY_PLUGINS:
                members[name] += ", which plugins implement"
    return members


def _constructor(path, kind):
    if {path, kind.__name__} & NOT_CONSTRUCTED or issubclass(kind, BaseException | enum.Enum):
        return ""
    if kind.__init__ is not object.__init__:
        return signature_of(kind.__init__, is_method=True, owner=kind.__name__)
    return "()" if kind.__new__ is object.__new__ else signature_of(kind.__new__, is_method=True)


def _class_facts(path, kind, paths, members):
    """Members that a public base has too are implied by it, and need no line of their own."""
    yield path, _constructor(path, kind), False
    bases = [base for base in kind.__mro__[1:] if base in paths]
    standard = (tuple, collections.abc.MutableSequence, collections.abc.MutableMapping)
    for base in kind.__mro__[1:]:
        is_error = base.__module__ == "builtins" and base.__name__.endswith(("Error", "Warning"))
        if base in paths or base in standard or is_error:
            is_implied = any(issubclass(other, base) for other in bases if other is not base)
            yield f"{path}<{paths.get(base, base.__name__)}>", "", is_implied
    if kind.__name__ in IMPLEMENTED_BY_PLUGINS:
        needed = kind.__abstractmethods__ if inspect.isabstract(kind) else ()
        yield f"{path}.<abstract>", " " + (", ".join(sorted(needed)) or "nothing"), False
    inherited = {member for base in bases for member in members[base].items()}
    for name, detail in members[kind].items():
        yield f"{path}.{name}", detail, (name, detail) in inherited


def facts():
    """Each is `(name, detail, is_implied)`."""
    values = {}
    for path in MODULES:
        module = resolve_name(path)
        values |= {f"{path}.{name}": getattr(module, name) for name in sorted(module.__all__)}
    results = {
        "uop.finfo->": type(uop.finfo(uop.float32)),
        "uop.iinfo->": type(uop.iinfo(uop.int8)),
        "uop.ir.UOp.bounds->": type(uop.ir.UOp.const(0).bounds),
        "uop.plugins.registry.failures->": Failure,
    }
    paths = {value: path for path, value in values.items() if inspect.isclass(value)}
    members = {kind: _members(kind) for kind in paths}
    for path, value in values.items():
        if inspect.isclass(value):
            yield from _class_facts(path, value, paths, members)
        elif inspect.isroutine(inspect.unwrap(value)):
            yield path, signature_of(value, owner=path.rpartition(".")[2]), False
        else:
            yield path, "", False
    for path, kind in results.items():
        yield from ((path + name, detail, False) for name, detail in _members(kind).items())
