"""The small named types that ops carry as their argument."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from uop.ir.ops import Ops

if TYPE_CHECKING:
    from uop.ir.node import UOp


class NamedEnum(IntEnum):
    """An enum that hashes as fast as an integer, and prints as source."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    __str__ = __repr__


class Stage(NamedEnum):
    """The three levels of the IR, in the order that a program goes through them."""

    TENSOR = auto()
    KERNEL = auto()
    LOOPS = auto()


class Math(NamedEnum):
    """The math mode that an elementwise float op was built under. The default mode is `None`."""

    STRICT = auto()
    FAST = auto()


class AxisKind(NamedEnum):
    """How a range may run. Running it in order, one iteration at a time, is always right."""

    ORDERED = auto()
    """Iterations depend on each other."""
    FREE = auto()
    """Iterations are independent, but for reductions. So are those of every kind below."""
    PARALLEL = auto()
    VECTOR = auto()
    UNROLL = auto()
    GROUP = auto()
    """A GPU's index of the work-group."""
    THREAD = auto()
    """A GPU's index within the work-group."""
    SUBGROUP = auto()
    """A GPU's index of the subgroup, whose threads share each vector and matrix instruction."""


class Space(NamedEnum):
    """Where an allocation lives on a device that has several kinds of memory."""

    GLOBAL = auto()
    LOCAL = auto()
    REGISTER = auto()


class Axis(NamedTuple):
    id: int
    kind: AxisKind = AxisKind.FREE


class Allocation(NamedTuple):
    id: int
    space: Space = Space.LOCAL
    row: int = 1
    """It is made of rows of this many elements. Where a loop runs along the start of a row, nothing
    else uses the rest, so a vector may touch the whole row with no mask."""


class Variable(NamedTuple):
    """A run-time scalar within inclusive bounds."""

    name: str
    low: int | float
    high: int | float


class BufferId(NamedTuple):
    number: int
    device: str


class Reduction(NamedTuple):
    op: Ops
    axes: tuple[int, ...] = ()
    """Tensor level only: at the kernel level the ranges are sources."""
    fused: bool = False
    """The operand is a product that may be added without being rounded first."""


class Window(NamedTuple):
    """Tap `k` of window `i` is the element `i * stride + k * dilation` of an axis."""

    axis: int
    stride: int = 1
    dilation: int = 1


class Transfer(NamedTuple):
    source: str
    target: str


class Placement(NamedTuple):
    devices: tuple[str, ...]
    axis: int | None


class Portion(NamedTuple):
    """What one member keeps of combined elements, of which each in turn keeps its count."""

    op: Ops
    counts: tuple[int, ...]
    member: int


class Fault(NamedTuple):
    """What a failed `CHECK` raises: the name of a built-in exception, and its message."""

    error: str
    message: str


class Signature(NamedTuple):
    """A kernel's name, how many buffers it takes, and the names of its scalars, in order."""

    name: str
    buffers: int
    scalars: tuple[str, ...] = ()
    repeatable: bool = False
    """Its float atomics must combine in the same order on every run. That leaves most of a GPU
    idle, so there it holds only with the pass `map_to_grid` turned off."""


class Callee(NamedTuple):
    """The kernel of a `CALL`, and the slots of the buffers that it writes."""

    kernel: UOp
    writes: tuple[int, ...]


class MatrixShape(NamedTuple):
    m: int
    n: int
    k: int


class Origin(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int
    detail: str = ""
    """Ends a fault's message. Unlike the message, it is no part of the graph's structure."""
