"""All that differs between the C-like languages of GPUs. Each backend has a subclass.

Methods take and give text. What they take is safe as a function's argument, and what they give
must be safe as any operator's operand. A half is a 16-bit unsigned integer that holds its bits.

The backend's compiler must not contract `a * b + c`, and must round division and square roots
correctly. The renderer itself keeps the other meanings of `docs/ir.md`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from uop.dtypes import DType
from uop.ir import Ops
from uop.ir.args import Space


class Dialect(ABC):
    preamble: str = ""
    """Opens every source."""
    scalar_types: Mapping[DType, str]
    """The names of bool, the eight integers, float32 and float64."""
    long_suffix: str = "L"
    """Ends a 64-bit literal."""
    helper_qualifiers: str = "static inline"
    rare_qualifiers: str | None = None
    """Those of a long helper that is seldom called, if they differ."""
    pointer_qualifiers: Mapping[Space, str] = {}
    """What a pointer's type starts with, for each space that needs it."""
    local_qualifier: str
    """Declares an array in local memory."""
    restrict: str = "restrict"
    buffer_offsets: bool = False
    """Each buffer parameter is followed by a uint64: the bytes at its start to skip."""
    vector_widths: tuple[int, ...] = ()
    """Powers of two from the widest down to 2: types on which operators work as in OpenCL C. Any
    other vector is held as several narrower ones, or as scalars."""
    thread: str
    """This thread's number in its work-group."""
    group: str
    groups: str
    """How many work-groups were launched."""

    @abstractmethod
    def entry(self, name: str, threads: int) -> str:
        """A kernel's declaration, up to its parameters. It is launched with exactly `threads`."""

    @abstractmethod
    def barrier(self, spaces: frozenset[Space]) -> str:
        """The statement at which a work-group meets, and sees its own writes to `spaces`."""

    def definitions(self, source: str) -> list[str]:
        """The dialect's own helper functions that `source` calls."""
        return []

    def aligned(self, nbytes: int) -> str:
        """The attribute that follows an array's declarator."""
        return f"__attribute__((aligned({nbytes})))"

    @abstractmethod
    def bitcast(self, x: str, source: DType, target: DType) -> str:
        """Between numbers of one width. Scalar integers are not asked for: a cast serves."""

    @abstractmethod
    def function(self, op: Ops, dtype: DType) -> str:
        """The function for an op that C has no operator for.

        It is asked for `ABS`, `SQRT`, `REM`, `MULADD`, rounding and transcendentals on floats, for
        `MULHI` on integers of 32 and 64 bits, and only for what the description calls native.
        """

    @abstractmethod
    def widen(self, x: str, half: DType) -> str:
        """The float32 for a half's bits. A vector is asked for only if its `CAST` is native."""

    @abstractmethod
    def narrow(self, x: str, half: DType) -> str:
        """The bits of the half nearest to a float32, on the same terms."""

    # Vectors. Their widths are among `vector_widths`, or are ones that `access_width` gave.

    @abstractmethod
    def vector_type(self, dtype: DType) -> str: ...

    @abstractmethod
    def vector(self, dtype: DType, lanes: Sequence[str]) -> str:
        """From one scalar for each lane. A type of `vector_widths` may be given one for all."""

    @abstractmethod
    def lane(self, x: str, dtype: DType, lane: int) -> str:
        """`x` is a variable."""

    def convert(self, x: str, target: DType) -> str:
        """C's cast, on each lane of a type of `vector_widths`."""
        raise NotImplementedError

    def halves(self, x: str) -> tuple[str, str]:
        """The first lanes and the last of a variable of a type of `vector_widths`."""
        raise NotImplementedError

    @abstractmethod
    def access_width(self, dtype: DType, multiple: int) -> int:
        """How many of a vector's neighbouring elements to load or store at once.

        It divides `dtype.lanes`, and may be 1. The first position is a multiple of `multiple`.
        """

    @abstractmethod
    def load_vector(self, pointer: str, dtype: DType, space: Space, *, aligned: bool) -> str:
        """`pointer` is to elements. If `aligned`, its position is a multiple of the lanes."""

    @abstractmethod
    def store_vector(
        self, pointer: str, x: str, dtype: DType, space: Space, *, aligned: bool
    ) -> str:
        """A statement, without its semicolon."""

    # Threads that work together.

    @abstractmethod
    def atomic(self, op: Ops, dtype: DType, pointer: str, x: str) -> str:
        """One of the grid's `atomics`, which gives the old element."""

    @abstractmethod
    def compare_and_swap(self, dtype: DType, pointer: str, expected: str, new: str) -> str:
        """On a uint32 or a uint64. It gives the old word."""

    def shuffle(self, x: str, dtype: DType, lane: str) -> str:
        """`x` of another thread in this subgroup, all of which take part.

        It is asked for numbers of 32 and 64 bits, and only if the grid has subgroups.
        """
        raise NotImplementedError
