"""A run of ATen ops that is one plan.

It is lowered again for each signature: the sizes, strides and numbers that it is given. Graphs that
differ only in those are one family to the runtime, which stops compiling after the first few.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from uop.plugins.registry import get_device
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.device import Memory
from uop_torch import sharing
from uop_torch.lowering import Lowered, lower
from uop_torch.support import NUMBERS

_SIGNATURES_KEPT = 256
_DTYPE = operator.attrgetter("dtype")
_address, _size, _stride = torch.Tensor.data_ptr, torch.Tensor.size, torch.Tensor.stride
_is_negated = torch.Tensor.is_neg
# This makes a tensor that autograd takes for a new one, with its own count of writes.
_reinterpret = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]


class Segment:
    """`inputs` has its tensors, and then its numbers."""

    def __init__(self, nodes: list[Node], device: str) -> None:
        self._nodes, self._device = nodes, device
        inside = set(nodes)
        sources = dict.fromkeys(x for n in nodes for x in n.all_input_nodes if x not in inside)
        # A random op that the partitioner replays for a checkpoint has no traced value.
        tensors = [x for x in sources if not isinstance(x.meta.get("val"), NUMBERS)]
        self._tensors = len(tensors)
        self.inputs = list(dict.fromkeys([*tensors, *sources]))
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self._replays: MemoryCache[_Replay] = MemoryCache(_SIGNATURES_KEPT)

    def run(self, values: list[Any]) -> list[Any]:
        tensors, numbers = values[: self._tensors], values[self._tensors :]
        # Kernels check nothing, and a saved tensor or a gradient is under none of Dynamo's guards.
        if any(map(_is_negated, tensors)):
            tensors = [x.resolve_neg() for x in tensors]
        described = (*map(_size, tensors), *map(_stride, tensors), *map(_DTYPE, tensors))
        signature = (described, *map(repr, numbers))
        replay = self._replays.get(signature)
        if replay is None:
            given = dict(zip(self.inputs, [*tensors, *numbers], strict=True))
            lowered = lower(self._nodes, given, self.outputs, self._device)
            replay = self._replays.add(signature, _Replay(lowered, self._device))
        return replay.run(tensors)


class _Lent(NamedTuple):
    addresses: list[int]
    memories: list[Memory]
    overlapping: set[int]


class _Replay:
    def __init__(self, lowered: Lowered, device: str) -> None:
        self._lowered, self._device = lowered, get_device(device)
        count, nothing = len(lowered.nbytes), sharing.borrow(0, 0, self._device)
        self._lent = _Lent([-1] * count, [nothing] * count, set())

    def run(self, tensors: list[torch.Tensor]) -> list[Any]:
        lowered, lent = self._lowered, self._lent
        if lowered.is_random:
            tensors.append(torch.empty((), dtype=torch.int64, device="cpu").random_())
        addresses = list(map(_address, tensors))
        if addresses != lent.addresses:
            lent = self._lent = self._borrow(tensors, addresses, lent)
        memories = lowered.run.run(lent.memories, lent.overlapping)
        made: list[Any] = []
        for memory, (dtype, layout, target) in zip(memories, lowered.results, strict=True):
            if target is not None and memory is lent.memories[target]:
                made.append(None)
                continue
            made.append(_reinterpret(sharing.give(memory, dtype), *layout, 0))
            if target is not None:
                tensors[target].data.copy_(made[-1])  # AOTAutograd has counted the write.
        bases = [*tensors, *made, *lowered.constants]
        return [
            bases[base] if view is None else _alias(bases[base], *view)
            for base, view in lowered.outputs
        ]

    def _borrow(self, tensors: list[torch.Tensor], addresses: list[int], last: _Lent) -> _Lent:
        """Parameters stay where they are, so only the addresses that have changed cost anything."""
        memories, sizes = last.memories.copy(), self._lowered.nbytes
        for place, is_new in enumerate(map(operator.ne, addresses, last.addresses)):
            if is_new:
                sharing.require_memory(tensors[place])
                memories[place] = sharing.borrow(addresses[place], sizes[place], self._device)
        is_written = any(result.target is not None for result in self._lowered.results)
        return _Lent(addresses, memories, _overlapping(addresses, sizes) if is_written else set())


def _alias(
    base: torch.Tensor, shape: Sequence[int], strides: Sequence[int], offset: int
) -> torch.Tensor:
    """It shares its base's count of writes, so `backward` notices if a saved view has changed.

    Once detached it is no view in autograd's eyes, and the caller may write it.
    """
    return base.as_strided(shape, strides, base.storage_offset() + offset).detach()


def _overlapping(addresses: Sequence[int], sizes: Sequence[int]) -> set[int]:
    found: set[int] = set()
    end, furthest = 0, 0
    for address, size, place in sorted(zip(addresses, sizes, range(len(sizes)), strict=True)):
        if address < end:
            found |= {place, furthest}
        if address + size > end:
            end, furthest = address + size, place
    return found
