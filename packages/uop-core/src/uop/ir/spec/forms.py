"""The terms in which a spec is written.

A level is a table from each op that it allows to a `Form`, and a list of rules about the whole
graph. Rules yield what is wrong, and only the first complaint is read, so each may assume that
all before it held: a form's rules, that the roles fit; a graph's, that every node has its form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import NoneType
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir.node import UOp
from uop.ir.ops import Ops

Problems = Iterator[str]
Findings = Iterator[tuple[UOp, str]]
GraphRule = Callable[[Sequence[UOp]], Findings]
"""Takes the nodes in topological order, which ends with the root."""


class Role(NamedTuple):
    """What a node must be, to stand in some place."""

    name: str
    fits: Callable[[UOp], bool]


class Form(NamedTuple):
    result: Role
    sources: tuple[Role, ...] = ()
    more: Role | None = None
    """The role of any number of further sources."""
    arg: tuple[type, ...] = (NoneType,)
    rules: tuple[Callable[[UOp], Problems], ...] = ()

    def problems(self, node: UOp) -> Problems:
        count = len(self.sources)
        if len(node.src) < count or (self.more is None and len(node.src) > count):
            least = "" if self.more is None else "at least "
            yield f"it takes {least}{count} sources, but has {len(node.src)}"
        if type(node.arg) not in self.arg:
            names = " or ".join("None" if kind is NoneType else kind.__name__ for kind in self.arg)
            yield f"its argument must be {names}, but is {node.arg!r}"
        if not self.result.fits(node):
            yield f"it must be {self.result.name}"
        for slot, source in enumerate(node.src):
            role = self.sources[slot] if slot < count else self.more
            if role is not None and not role.fits(source):
                yield f"source {slot} must be {role.name}, but is {show(source)}"
        for rule in self.rules:
            yield from rule(node)


class Level(NamedTuple):
    name: str
    forms: Mapping[Ops, Form]
    rules: tuple[GraphRule, ...]


def show(node: UOp) -> str:
    """One node in a few words."""
    shape = f" {show_shape(node.shape)}" if node.shape else ""
    return f"{node.op.name} {node.dtype}{shape}" + ("" if node.arg is None else f" {node.arg!r}")


def show_shape(shape: Sequence[int | UOp]) -> str:
    return f"({', '.join(map(_show_size, shape))}{',' * (len(shape) == 1)})"


def _show_size(size: int | UOp) -> str:
    if not isinstance(size, UOp):
        return str(size)
    names = [node.arg.name for node in size.toposort() if node.op is Ops.VARIABLE]
    return names[0] if size.op is Ops.VARIABLE else f"{size.op.name} of {' and '.join(names)}"


def expect_dtype(what: str, found: DType, wanted: DType) -> Problems:
    if found is not wanted:
        yield f"{what} must be {wanted}, but is {found}"


def keeps_dtype(node: UOp) -> Problems:
    return expect_dtype("its dtype", node.dtype, node.src[0].dtype)


def an_op(op: Ops) -> Role:
    return Role(f"a {op.name}", lambda node: node.op is op)


def is_value(node: UOp) -> bool:
    return not node.dtype.is_memory and node.dtype.scalar is not dtypes.void


VOID = Role("void", lambda node: node.dtype is dtypes.void)
VALUE = Role("a scalar or a vector", is_value)
ELEMENT = Role("of a scalar dtype", lambda node: is_value(node) and node.dtype.lanes == 1)
INDEX = Role("a scalar index", lambda node: node.dtype is dtypes.index and not node.shape)
FLAG = Role("a scalar bool", lambda node: node.dtype is dtypes.bool_ and not node.shape)
VERSION = Role(
    "a version of a memory of a dtype that can be stored",
    lambda node: node.dtype.is_memory and node.dtype.scalar in dtypes.TENSOR_DTYPES,
)
