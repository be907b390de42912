"""What is known of the elements of one memory, at one point of a kernel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from uop.ir import Ops, UOp
from uop_codegen.optimize.scalars import may_overlap

MAX_ELEMENTS = 64
"""Beyond this the oldest element is forgotten, so that each access takes bounded time."""


class Contents(NamedTuple):
    """It is never changed once made, so both sides of a branch can start from the same one."""

    elements: Mapping[UOp, UOp] = {}
    """The value at each address."""
    fill: UOp | None = None
    """The value of every element, if they are all the same."""

    @staticmethod
    def filled(value: UOp, size: UOp) -> Contents:
        """A small memory also lists its elements, so that a store to one keeps the others."""
        count = size.arg if size.op is Ops.CONST and size.arg <= MAX_ELEMENTS else 0
        return Contents({UOp.const(place): value for place in range(count)}, value)

    def get(self, address: UOp) -> UOp | None:
        return self.elements.get(address, self.fill)

    def knowing(self, address: UOp, value: UOp) -> Contents:
        elements = {**self.elements, address: value}
        if len(elements) > MAX_ELEMENTS:
            del elements[next(iter(elements))]
        return Contents(elements, self.fill)

    def forgetting(self, address: UOp) -> Contents:
        """After something unknown is written at an address."""
        return Contents({a: x for a, x in self.elements.items() if not may_overlap(a, address)})

    def storing(self, address: UOp, value: UOp, size: UOp) -> Contents:
        stored = self.forgetting(address).knowing(address, value)
        if size.op is Ops.CONST and size.arg == len(stored.elements):
            places = map(UOp.const, range(size.arg))
            if all(stored.elements.get(place) is value for place in places):
                return Contents(stored.elements, value)
        return stored


UNKNOWN = Contents()
