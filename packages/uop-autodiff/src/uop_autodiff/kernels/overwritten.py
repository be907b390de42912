"""The kernels that save the elements which a kernel is about to overwrite, and put them back."""

from __future__ import annotations

import functools
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.errors import GradientError
from uop.ir import AxisKind, Ops, Signature, UOp, loops
from uop_autodiff.kernels.finishing import Argument, Derived, Role
from uop_autodiff.kernels.replay import Replay, product
from uop_autodiff.kernels.structure import Structure


class Saver(NamedTuple):
    """It has an entry for each write that can happen, and skips those that do not."""

    derived: Derived
    entries: UOp
    """An expression of the kernel's scalars."""


@functools.lru_cache(maxsize=256)
def saver_of(kernel: UOp, slot: int) -> Saver | None:
    """`None` if the writes cannot be counted at launch, or found without making them."""
    try:
        structure = Structure(kernel)
        bounds = {
            node: [structure.most_trips(loop) for loop in structure.loops_around(node)]
            for node in structure.nodes
            if node.op in (Ops.STORE, Ops.ATOMIC) and structure.memories[node.src[0]].arg == slot
        }
        known = {write: [n for n in most if n is not None] for write, most in bounds.items()}
        if not bounds or known != bounds:
            return None
        saving = _Saving(structure, slot, known)
        saving.run(structure.root)
        derived = saving.finished("save", (saving.positions, saving.overwritten))
    except GradientError:
        return None
    # It runs before the kernel's checks have passed, so one of its loops might never end.
    may_hang = any(node.op is Ops.WHILE for node in derived.kernel.toposort())
    return None if may_hang or len(derived.writes) > 2 else Saver(derived, saving.entries)


class _Saving(Replay):
    def __init__(self, structure: Structure, slot: int, bounds: dict[UOp, list[UOp]]) -> None:
        super().__init__(structure)
        self._bounds, self._starts = bounds, {}
        self.entries = UOp.const(0)
        for write, most in bounds.items():
            self._starts[write] = self.entries
            self.entries += product(most)
        dtype = next(iter(bounds)).src[2].dtype
        self.positions = self.param(
            Argument(Role.POSITIONS, slot), dtypes.int64, self.entries, True
        )
        self.overwritten = self.param(Argument(Role.OVERWRITTEN, slot), dtype, self.entries, True)

    def may_stray(self, position: UOp) -> bool:
        return True

    def apply(self, access: UOp) -> None:
        super().apply(access)
        if access in self._bounds:
            around, (position, gate) = self.structure.loops_around(access), self.place(access)
            entry = self._starts[access] + self.trip_number(around, self._bounds[access])
            old = self.load_input(self.structure.memories[access.src[0]], position, gate)
            self.builder.store(self.positions, entry, position, gate)
            self.builder.store(self.overwritten, entry, old)


@functools.cache
def restorer_of(dtype: DType) -> UOp:
    """Takes an array, positions and elements, then two sizes. A negative position is skipped."""
    size, entries = UOp.variable("size", 0), UOp.variable("entries", 0)
    entry = loops.new_range(entries, AxisKind.ORDERED)
    position = loops.load(loops.param(1, dtypes.int64, entries), entry).cast(dtypes.index)
    element = loops.load(loops.param(2, dtype, entries), entry)
    restored = loops.loop(
        entry,
        [loops.param(0, dtype, size)],
        lambda array: [loops.store(array, position, element, position >= 0)],
    )
    return loops.renumber(UOp.sink(*restored, arg=Signature("restore", 3, ("size", "entries"))))
