"""How a tensor that requires a gradient remembers what it was computed from.

Beside its version, such a cell has a history: a second graph of the same value, which reaches back
to the leaves and which realizing never shortens. An op reads the cell through a node that names
both, and `split` parts what the op built into the two again. So no op knows about gradients, no
version holds a mark, and nothing here runs while no cell requires a gradient.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from uop.errors import GradientError
from uop.ir import Ops, UOp
from uop.runtime.storage import Storage
from uop_autodiff.marks import mark, with_sources
from uop_autodiff.reverse import linked_sources

if TYPE_CHECKING:
    from uop_tensor.cells import Cell

RECORDING: ContextVar[bool] = ContextVar("uop_tensor.recording", default=True)


@contextmanager
def recording(is_on: bool) -> Iterator[None]:
    outer = RECORDING.get()
    try:
        RECORDING.set(is_on)  # Inside the `try`, since Ctrl-C may be raised as this returns.
        yield
    finally:
        RECORDING.set(outer)


class Purpose:
    """One call of `grad`, or every call of `backward`. A history lives while one needs it."""

    is_open = True


BACKWARD = Purpose()
FOR_BACKWARD = frozenset({BACKWARD})


class Leaf:
    """The state of a cell that was given `requires_grad=True`."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._grad: Cell | None = None

    @property
    def grad(self) -> Cell | None:
        return self._grad

    @grad.setter
    def grad(self, cell: Cell | None) -> None:
        self._grad = cell


class Lost(NamedTuple):
    """The state of a cell whose history is gone, so that a gradient through it would be wrong."""

    reason: str
    purposes: frozenset[Purpose]

    def require_not(self, purpose: Purpose) -> None:
        if purpose in self.purposes:
            raise GradientError(
                f"the gradient reached a tensor that has lost its history, since {self.reason}. "
                "Use its .detach(), if no gradient should pass."
            )


class History(NamedTuple):
    graph: UOp
    depth: int
    purposes: frozenset[Purpose]


State = Leaf | Lost | History | None


class Step(NamedTuple):
    """The tag of a mark that stands for a tensor between the leaves and the result."""

    device: str
    depth: int


_READ = Ops.DETACH

READS: set[weakref.ref[UOp]] = set()
"""The reads that are part of some op in the making. While there is none, no graph needs `split`."""
_plain: weakref.WeakSet[UOp] = weakref.WeakSet()
"""Nodes below which there is no read."""


def state_of(cell: Cell) -> State:
    state = cell.gradient
    if isinstance(state, History | Lost) and not any(purpose.is_open for purpose in state.purposes):
        state = cell.gradient = None
    return state


def history_of(cell: Cell) -> History | None:
    """What an op that reads the cell now would record of it."""
    state = state_of(cell)
    if state is None or not RECORDING.get():
        return None
    if isinstance(state, History):
        return state
    purposes = state.purposes if isinstance(state, Lost) else FOR_BACKWARD
    return History(mark(snapshot(cell), state), 0, purposes)


def snapshot(cell: Cell) -> UOp:
    """The version, in memory that no other library can change before the gradient is taken."""
    version = cell.version
    buffer = version.src[0] if version.op is Ops.RESHAPE else version
    return _copied(version) if _is_shared(buffer) else version


def _is_shared(node: UOp) -> bool:
    return node.op is Ops.BUFFER and node.payload is not None and bool(node.payload.shared)


def _copied(version: UOp) -> UOp:
    buffer = version.src[0] if version.op is Ops.RESHAPE else version
    return Storage(version, buffer.arg.device).realized()


def read(cell: Cell) -> UOp:
    """What an op builds on, in place of the cell's version."""
    history, version = history_of(cell), cell.version
    if history is None:
        return version
    node = UOp(_READ, version.dtype, (version,), tag=history)
    READS.add(weakref.ref(node, READS.discard))
    return node


def _is_read(node: UOp) -> bool:
    return node.op is _READ and node.tag is not None


def split(built: UOp, device: str) -> tuple[UOp, History | None]:
    """The version and the history of what an op has built."""
    nodes = built.toposort(lambda node: not _is_read(node) and node not in _plain)
    reads = {x: x.tag for node in nodes for x in node.src if _is_read(x)}
    if _is_read(built):
        reads[built] = built.tag
    versions, varying = {node: node.src[0] for node in reads}, set(reads)
    for node in nodes:
        if _is_shared(node) or any(source in versions for source in node.src):
            versions[node] = with_sources(node, versions)
            if linked_sources(node, varying):
                varying.add(node)
        else:
            _plain.add(node)
    if built not in varying:
        return versions.get(built, built), None
    graphs = {node: history.graph for node, history in reads.items()}
    for node in nodes:
        if node in versions:
            graphs[node] = _copied(node) if _is_shared(node) else with_sources(node, graphs)
    depth = 1 + max(history.depth for history in reads.values())
    purposes = frozenset().union(*(history.purposes for history in reads.values()))
    return versions[built], History(mark(graphs[built], Step(device, depth)), depth, purposes)


def overwritten(state: State) -> State:
    """The state after a write that is not recorded."""
    if isinstance(state, History):
        return Lost("it was written under no_grad", state.purposes)
    return state


def written(cell: Cell, built: UOp) -> tuple[UOp, State]:
    """The version and the state that a write leaves a cell with."""
    state = state_of(cell)
    if not RECORDING.get():
        version = split(built, cell.device)[0] if READS else built
        return version, overwritten(state)
    if isinstance(state, Leaf):
        raise GradientError(
            "a tensor that was given requires_grad=True cannot be written while gradients are "
            "recorded. Write it under `with uop.no_grad():`, or write to a .copy()."
        )
    return split(built, cell.device) if READS else (built, None)
