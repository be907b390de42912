"""The one node type.

A `UOp` is immutable and interned, so equality is identity. What is derived from a node (its shape,
bounds and open scopes) follows from the node alone, and so holds wherever the node is used.
"""

from __future__ import annotations

import math
import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Iterable
from typing import Any

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.ir.args import Origin, Variable
from uop.ir.bounds import Bounds, derive_bounds
from uop.ir.operators import Operators
from uop.ir.ops import Group, Ops
from uop.ir.shapes import SHAPE_RULES

_KEEP: Any = object()
_NO_SCOPES: frozenset[UOp] = frozenset()
_CLOSING = Group.LOOP | {Ops.REDUCE, Ops.STAGE, Ops.IF}
_OPENING, _ELEMENTWISE = Group.SCOPE, Group.ELEMENTWISE
_SINK, _CONST = Ops.SINK, Ops.CONST


class _Entry(weakref.ref["UOp"]):
    __slots__ = ("key",)
    key: tuple[Any, ...]


_interned: dict[tuple[Any, ...], _Entry] = {}


def _forget(entry: _Entry, table: Any = _interned, remove: Any = _remove_dead_weakref) -> None:
    """Tests and removes in one step, since another thread may be making the same node again.

    The defaults outlive the module's globals when the interpreter shuts down.
    """
    remove(table, entry.key)


class UOp(Operators):
    """`(op, dtype, src, arg)`, and a `tag` with which a pass tells equal nodes apart."""

    __slots__ = (
        *("op", "dtype", "src", "arg", "tag", "shape", "origin", "payload"),
        *("simplest", "_bounds", "_scopes", "_below", "__weakref__"),
    )
    __array_ufunc__ = None

    op: Ops
    dtype: DType
    src: tuple[UOp, ...]
    arg: Any
    tag: Any
    shape: tuple[int | UOp, ...]
    """Empty below the tensor level."""
    origin: Origin | None
    """The user's line. It is no part of the identity, and rewrites carry it along."""
    payload: Any
    """What the runtime keeps for as long as the node lives. It is no part of the identity."""
    simplest: UOp | bool
    """What `simplify` has found it to be: `True` for the node itself, and `False` if unknown."""
    _below: list[UOp] | None
    _bounds: Bounds | None
    _scopes: frozenset[UOp] | None

    def __new__(
        cls, op: Ops, dtype: DType, src: tuple[UOp, ...] = (), arg: Any = None, tag: Any = None
    ) -> UOp:
        # Floats are keyed by their text, since 0.0 == -0.0 and NaN != NaN.
        key = (op, dtype, src, arg.hex() if type(arg) is float else arg, tag)
        entry = _interned.get(key)
        if entry is not None and (node := entry()) is not None:
            return node
        node = object.__new__(cls)
        node.op, node.dtype, node.src, node.arg, node.tag = op, dtype, src, arg, tag
        node.origin = node.payload = node._bounds = node._scopes = node._below = None
        node.simplest = False
        node.shape = ()
        if op in _ELEMENTWISE:  # It has the shape of any source that is not a scalar.
            for source in src:
                if source.shape:
                    node.shape = source.shape
                    break
        elif op in SHAPE_RULES:
            node.shape = SHAPE_RULES[op](node)
        entry = _Entry(node, _forget)
        entry.key = key
        # Another thread may have been first, or be about to forget an equal node that has died.
        while (winner := _interned.setdefault(key, entry)()) is None:
            _forget(entry)
        return winner

    def __reduce__(self) -> tuple[Any, ...]:
        return UOp, (self.op, self.dtype, self.src, self.arg, self.tag)

    def __bool__(self) -> bool:
        raise TypeError(f"a {self.op.name} node has no truth value: use `is`, or its bounds")

    def __repr__(self) -> str:
        arg = "" if self.arg is None else f", arg={self.arg!r}"
        return f"UOp({self.op!r}, {self.dtype}, {len(self.src)} sources{arg})"

    @staticmethod
    def const(value: Scalar, dtype: DType = dtypes.index) -> UOp:
        """A constant, the same in every lane. There is one NaN, whose sign is clear."""
        if type(value) is int and dtype.is_integer and dtype.min <= value <= dtype.max:
            return UOp(_CONST, dtype, (), value)
        value = dtype.convert(value)
        return UOp(Ops.CONST, dtype, (), value if value == value else math.nan)

    @staticmethod
    def variable(
        name: str,
        low: Scalar | None = None,
        high: Scalar | None = None,
        dtype: DType = dtypes.index,
    ) -> UOp:
        """A scalar that is given at run time, within inclusive bounds."""
        low, high = dtype.min if low is None else low, dtype.max if high is None else high
        # Limits of 1 and 1.0, or 0.0 and -0.0, give one node, so they must print alike.
        number = float if dtype.is_float else int
        limits = number(max(low, dtype.min)) + 0, number(min(high, dtype.max)) + 0
        return UOp(Ops.VARIABLE, dtype, (), Variable(name, *limits))

    @staticmethod
    def sink(*results: UOp, arg: Any = None) -> UOp:
        return UOp(Ops.SINK, dtypes.void, results, arg)

    def replace(
        self,
        *,
        op: Ops | None = None,
        dtype: DType | None = None,
        src: Iterable[UOp] | None = None,
        arg: Any = _KEEP,
        tag: Any = _KEEP,
    ) -> UOp:
        """This node with some fields changed."""
        node = UOp(
            self.op if op is None else op,
            self.dtype if dtype is None else dtype,
            self.src if src is None else tuple(src),
            self.arg if arg is _KEEP else arg,
            self.tag if tag is _KEEP else tag,
        )
        if self.origin is not None and node.origin is None:
            node.origin = self.origin
        return node

    def apply(self, op: Ops, *operands: UOp | Scalar) -> UOp:
        """An elementwise op. Python numbers take this node's dtype, and nothing is promoted."""
        src = tuple([x if isinstance(x, UOp) else UOp.const(x, self.dtype) for x in operands])
        dtype = dtypes.bool_.vec(self.dtype.lanes) if op in Group.COMPARISON else self.dtype
        return UOp(op, dtype, src)

    def where(self, yes: UOp | Scalar, no: UOp | Scalar) -> UOp:
        """`yes` where this condition holds, else `no`. At least one of them is a node."""
        typed = yes if isinstance(yes, UOp) else no
        if not isinstance(typed, UOp):
            raise TypeError("where needs one node among its choices, to know their dtype")
        return typed.apply(Ops.WHERE, self, yes, no)

    def cast(self, dtype: DType) -> UOp:
        """Convert the value to another element type, keeping the lanes."""
        dtype = dtype.vec(self.dtype.lanes)
        return self if dtype is self.dtype else UOp(Ops.CAST, dtype, (self,))

    def bitcast(self, dtype: DType) -> UOp:
        """Read the bits as another element type of the same width, keeping the lanes."""
        dtype = dtype.vec(self.dtype.lanes)
        return self if dtype is self.dtype else UOp(Ops.BITCAST, dtype, (self,))

    @property
    def value(self) -> Any:
        """The Python number of a constant."""
        if self.op is not Ops.CONST:
            raise TypeError(f"a {self.op.name} node is not a constant")
        return self.arg

    @property
    def bounds(self) -> Bounds:
        """Inclusive limits of every element. A float may also be NaN."""
        if self._bounds is None:
            stack = [self]
            while stack:
                node = stack[-1]
                for source in node.src:
                    if source._bounds is None:
                        stack.append(source)
                if stack[-1] is node and stack.pop()._bounds is None:
                    node._bounds = derive_bounds(node)
        assert self._bounds is not None
        return self._bounds

    @property
    def scopes(self) -> frozenset[UOp]:
        """The ranges and scopes that this node depends on and does not close."""
        if self._scopes is None:
            self._derive_scopes()
        assert self._scopes is not None
        return self._scopes

    @property
    def closes(self) -> tuple[UOp, ...]:
        """The ranges and scopes that end at this node, outermost first."""
        op = self.op
        if op not in _CLOSING:
            return ()
        if op is Ops.REDUCE:
            return self.src[1:]
        if op is Ops.STAGE:
            return self.src[3:]
        return self.src[1:3] if op is Ops.IF else self.src[:1]

    def _derive_scopes(self) -> None:
        stack = [self]
        while stack:
            node, scopes = stack[-1], _NO_SCOPES
            for source in node.src:
                more = source._scopes
                if more is None:
                    stack.append(source)
                elif more and not more <= scopes:
                    scopes = scopes | more if scopes else more
            if stack[-1] is node:
                if node.op in _OPENING:
                    scopes |= {node}
                elif node.op in _CLOSING:
                    scopes = scopes.difference(node.closes)
                stack.pop()._scopes = scopes

    def toposort(self, enter: Callable[[UOp], bool] | None = None) -> list[UOp]:
        """Every node, after its sources. Nodes that fail `enter` are left out and not entered."""
        if enter is not None:
            return self._sorted(enter) if enter(self) else []
        if self.op is not _SINK:
            return self._sorted(None)
        if self._below is None:  # Pass after pass sorts a root that the last one left as it was.
            self._below = self._sorted(None)[:-1]
        return [*self._below, self]

    def _sorted(self, enter: Callable[[UOp], bool] | None) -> list[UOp]:
        order: list[UOp] = []
        seen = {self}
        stack = [(self, iter(self.src))]
        while stack:
            node, sources = stack[-1]
            for source in sources:
                if source not in seen:
                    seen.add(source)
                    if enter is None or enter(source):
                        if source.src:
                            stack.append((source, iter(source.src)))
                            break
                        order.append(source)
            else:
                order.append(node)
                stack.pop()
        return order


Dim = int | UOp
"""A size or an offset: a number, or an expression of dtype `index` that is not a constant."""


def as_node(dim: Dim) -> UOp:
    return dim if isinstance(dim, UOp) else UOp(Ops.CONST, dtypes.index, (), int(dim))


def users_of(nodes: Iterable[UOp]) -> dict[UOp, list[UOp]]:
    """For nodes in topological order, each one's users, listed once for each use."""
    users: dict[UOp, list[UOp]] = {}
    for node in nodes:
        users[node] = []
        for source in node.src:
            if source in users:
                users[source].append(node)
    return users
