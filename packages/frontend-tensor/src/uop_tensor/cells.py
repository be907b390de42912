"""The mutable contents that a tensor and its views share.

Outside `jit` a cell is a storage. During a trace every cell has a stand-in that belongs to the
trace, so tracing never changes a storage, and a trace that fails loses nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial

from uop.errors import DeviceError, TraceError
from uop.ir import Dim, Ops, UOp
from uop.ir.sizes import typical_count
from uop.ir.tensors import unshaped
from uop.runtime import driver
from uop.runtime.device import MESH_JOINER, MESH_RUNS, different_meshes
from uop.runtime.origins import user_origin
from uop.runtime.running.realization import EPOCH
from uop.runtime.storage import Storage
from uop_tensor.gradients import history
from uop_tensor.gradients.stand_ins import borrowed_state, stand_in_state
from uop_tensor.graphs.updates import HAS_MEMORY
from uop_tensor.tracing.trace import ACTIVE, MAX_OPERATIONS, Trace

MAX_DEPTH = 1000
"""A chain of this many lazy operations is realized by itself."""
MAX_AGE = 2
"""So is a lazy value that is still being built on, after others were computed this many times.

Otherwise a loop that reads only a summary of its state would compile and run a longer graph at
every iteration, and a lazy weight would be computed again at every use.
"""
_MAX_AGED_SIZE = 1 << 27
"""A larger value may be one that is never meant to fit in memory."""
_NEVER_AGED = frozenset({Ops.CONST, Ops.EXPAND, Ops.IOTA, Ops.FUSE})

_WAITING: ContextVar[list[Storage] | None] = ContextVar("uop_tensor.waiting", default=None)


class StoredCell:
    __slots__ = (
        "age",
        "burden",
        "charged",
        "clock",
        "depth",
        "device",
        "epoch",
        "gradient",
        "is_writable",
        "storage",
    )

    def __init__(self, storage: Storage, *, is_writable: bool = True) -> None:
        self.storage = storage
        self.device = storage.device
        self.is_writable = is_writable
        self.depth = self.age = 0
        self.burden = 0
        """The depth that new data adds to the first chain that reads it, and so keeps it alive."""
        self.charged: tuple[ContextVar[int], ...] = ()
        """The clocks of the chains that have taken the burden."""
        self.clock = MESH_RUNS if MESH_JOINER in storage.device else EPOCH
        self.epoch = self.clock.get()
        self.gradient: history.State = None

    @property
    def version(self) -> UOp:
        return self.storage.version

    @property
    def operand(self) -> UOp:
        """The version, for an op to build on."""
        if self.epoch != self.clock.get():
            self._grow_older()
        return self.storage.version if self.gradient is None else history.read(self)

    def _grow_older(self) -> None:
        self.epoch = self.clock.get()
        if self.storage.is_realized or not _is_worth_memory(self.version):
            self.age = 0
        elif self.age + 1 < MAX_AGE:
            self.age += 1
        else:
            realize_aside(self)
            self.age = 0

    @property
    def is_shared(self) -> bool:
        return self.storage.is_shared

    def current(self) -> Cell:
        """The cell that reads and writes go to: this one, or its stand-in during a trace."""
        trace = ACTIVE.get()
        return self if trace is None else _seen_by(trace, self)

    def stored(self, action: str) -> StoredCell:
        """This cell, for an action that needs its data."""
        if ACTIVE.get() is not None:
            raise _needs_data(action)
        return self

    def write(self, version: UOp, sources: Sequence[Cell]) -> None:
        if self.gradient is not None or history.READS:
            version, self.gradient = history.written(self, version)
        self.follow((self, *sources))
        self.storage.version = version
        if self.depth >= MAX_DEPTH:
            _realize_soon(self.storage)

    def follow(self, sources: Sequence[Cell]) -> None:
        """Take the clock, the depth and the age of a value that is computed from `sources`.

        All ranks must realize a value that needs a mesh at one point. So its clock counts the runs
        of meshes, and it takes nothing from a value that one rank may have realized alone.
        Memory that another library may write counts as too deep, so that it is read at once.
        """
        stored, clock = [], MESH_RUNS if MESH_JOINER in self.device else EPOCH
        for cell in sources:
            if isinstance(cell, StoredCell):
                stored.append(cell)
                if cell.clock is MESH_RUNS and not cell.storage.is_realized:
                    clock = MESH_RUNS
        depth = age = burden = 0
        for cell in stored:
            if cell.storage.is_shared:
                depth = MAX_DEPTH
            if cell.burden and clock not in cell.charged:
                burden, cell.charged = burden + cell.burden, (*cell.charged, clock)
            is_ahead = cell.clock is clock and (cell.depth > depth or cell.age > age)
            if is_ahead and not cell.storage.is_realized:
                depth, age = max(depth, cell.depth), max(age, cell.age)
        self.depth, self.age = depth + 1 + min(burden, MAX_DEPTH // 8), age
        self.clock, self.epoch = clock, clock.get()


class TracedCell:
    __slots__ = ("device", "first", "gradient", "is_shared", "is_writable", "trace", "version")

    def __init__(self, version: UOp, device: str, trace: Trace) -> None:
        self.version = self.first = version
        self.device = device
        self.trace = trace
        self.is_writable = True
        self.is_shared = False
        self.gradient: history.State = None

    @property
    def operand(self) -> UOp:
        return self.version if self.gradient is None else history.read(self)

    def current(self) -> Cell:
        trace = ACTIVE.get()
        return self if trace is self.trace else _seen_by(trace, self)

    def stored(self, action: str) -> StoredCell:
        self.current()
        raise _needs_data(action)

    def write(self, version: UOp, sources: Sequence[Cell]) -> None:
        if next(self.trace.operations) > MAX_OPERATIONS:
            raise self.trace.too_long()
        self.version, self.gradient = history.written(self, version)

    def materialize(self) -> None:
        if unshaped(self.version).op not in HAS_MEMORY:
            self.version = UOp(Ops.CONTIGUOUS, self.version.dtype, (self.version,))


Cell = StoredCell | TracedCell


def _seen_by(trace: Trace | None, cell: Cell) -> Cell:
    """Each trace around a cell's own has a stand-in for what the one before it sees."""
    own = cell.trace if isinstance(cell, TracedCell) else None
    if trace is own:
        return cell
    if trace is None:
        assert own is not None
        raise TraceError(
            f"this tensor was made while {own.transform} traced a function, and has no value "
            "outside that trace. Return it from the function, or write it into a tensor from "
            "outside."
        )
    outer = _seen_by(trace.parent, cell)
    trace.captured.add(outer)
    return stand_in(trace, outer)


def stand_in(trace: Trace, outer: Cell, shape: Sequence[Dim] | None = None) -> TracedCell:
    """The parameter that stands for a cell, in that cell's shape unless another is given."""
    cell = trace.parameters.get(outer)
    if cell is None:
        shape, slot = outer.version.shape if shape is None else shape, len(trace.parameters)
        version = driver.placeholder(outer.version.dtype, shape, outer.device)
        cell = trace.parameters[outer] = TracedCell(version, outer.device, trace)
        cell.is_writable, cell.is_shared = outer.is_writable, outer.is_shared
        if trace.keeps_history:
            cell.gradient = borrowed_state(outer, version, slot, trace.is_recording)
        else:
            new_parameter = partial(_new_parameter, trace)
            cell.gradient = stand_in_state(outer, new_parameter, trace.is_recording)
    return cell


def _new_parameter(trace: Trace, like: Cell) -> TracedCell:
    """A parameter of the trace that no one cell stands behind."""
    unknown = driver.placeholder(like.version.dtype, like.version.shape, like.device)
    return stand_in(trace, StoredCell(Storage(unknown, like.device)))


def _needs_data(action: str) -> TraceError:
    file, line, _ = user_origin()
    tracer = trace.transform if (trace := ACTIVE.get()) else "jit"
    return TraceError(
        f"{action} needs the data of a tensor, which {tracer} does not have while it traces\n"
        f'  File "{file}", line {line}\n'
        "Choose with uop.where, or return the tensor and read it outside."
    )


@contextmanager
def realized_together() -> Iterator[None]:
    """Whatever must be realized at once waits for the end of the block, and shares one run."""
    waiting: list[Storage] = []
    outer = _WAITING.get()
    try:
        _WAITING.set(waiting)
        yield
    finally:
        _WAITING.set(outer)
    driver.realize(waiting)


def _realize_soon(storage: Storage) -> None:
    waiting = _WAITING.get()
    if waiting is None:
        driver.realize([storage])
    else:
        waiting.append(storage)


def realize_aside(cell: Cell) -> None:
    """Give a value memory, for a reason that is not the user's. It ages no other value."""
    if isinstance(cell, StoredCell):
        copy_context().run(driver.realize, [cell.storage])
    else:
        cell.materialize()


def burden_of(data: UOp) -> int:
    """With it, a chain holds about 2 GiB of a stream of inputs at most, or else 16 of them."""
    return min(typical_count(data.shape) * data.dtype.itemsize >> 21, MAX_DEPTH // 16)


def _is_worth_memory(version: UOp) -> bool:
    is_small = typical_count(version.shape) <= _MAX_AGED_SIZE
    return is_small and unshaped(version).op not in _NEVER_AGED


def new_cell(version: UOp, device: str, sources: Sequence[Cell] = ()) -> Cell:
    """A cell for a value that was computed from `sources`."""
    gradient = None
    if history.READS:
        version, gradient = history.split(version, device)
    trace = ACTIVE.get()
    if trace is not None:
        if next(trace.operations) > MAX_OPERATIONS:
            raise trace.too_long()
        traced = TracedCell(version, device, trace)
        traced.gradient = gradient
        return traced
    cell = StoredCell(Storage(version, device))
    cell.gradient = gradient
    cell.follow(sources)
    if cell.depth >= MAX_DEPTH:
        _realize_soon(cell.storage)
    return cell


def are_apart(written: Iterable[Cell], cells: Sequence[Cell]) -> bool:
    """Whether no other of the `cells` borrows memory between the ends of one that is `written`.

    A graph orders a write with the reads of its own cell alone, and may write all of that cell.
    Stand-ins have no memory, so `jit` asks before each replay.
    """
    for cell in written:
        if isinstance(cell, StoredCell) and (memory := cell.storage.pinned) is not None:
            others = (x.storage.pinned for x in cells if x is not cell and type(x) is StoredCell)
            if any(other is not None and memory.may_overlap(other) for other in others):
                return False
    return True


def require_apart(written: Iterable[Cell], cells: Sequence[Cell], writer: str) -> None:
    if not are_apart(written, cells):
        raise ValueError(
            f"{writer} writes a tensor, and uses another that borrows the same memory. "
            "Borrow it once and pass views of that tensor, or pass a copy."
        )


def common_device(cells: Sequence[Cell]) -> str:
    device = cells[0].device
    for cell in cells:
        if cell.device != device:
            return _mesh_among(list(dict.fromkeys(cell.device for cell in cells)))
    return device


def _mesh_among(devices: Sequence[str]) -> str:
    """A tensor that is not sharded may meet one that is."""
    meshes = [device for device in devices if MESH_JOINER in device]
    if len(meshes) > 1:
        raise different_meshes(*meshes[:2])
    if not meshes:
        raise DeviceError(
            f"the operands are on different devices, {devices[0]} and {devices[1]}. "
            f'Move one with .to("{devices[0]}").'
        )
    return meshes[0]
