"""Rules that change when the backward pass computes or stores a value, and never what it gives."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Mapping, Sequence

from uop.ir import Group, Ops, UOp, simplify, tensors
from uop.ir.node import as_node
from uop.ir.shapes import as_dim
from uop_autodiff.marks import Rule, is_mark, mark, rebuilt
from uop_autodiff.reverse import vjp


class Stored(Rule):
    """The identity, whose cotangent is given memory."""

    def pull_back(
        self,
        operands: Sequence[UOp],
        values: Sequence[UOp],
        cotangents: Mapping[int, UOp],
        wanted: Collection[int],
    ) -> Mapping[int, UOp]:
        return {slot: _stored(d) for slot, d in cotangents.items()}


class Recomputed(Rule):
    """The derivative of `outputs`, from a second copy of their graph.

    Equal nodes are one node, so the copy reads its operands through a selection whose condition is
    always true. That condition is computed from a cotangent, so the copy cannot run before it.
    """

    def __init__(
        self, inputs: Mapping[UOp, str | None], outputs: Sequence[UOp], devices: Sequence[str]
    ) -> None:
        """`inputs` stand for the operands, each on a device. The first are selected first."""
        self._inputs, self._outputs, self._devices = inputs, outputs, devices

    def pull_back(
        self,
        operands: Sequence[UOp],
        values: Sequence[UOp],
        cotangents: Mapping[int, UOp],
        wanted: Collection[int],
    ) -> Mapping[int, UOp]:
        seeds = dict(cotangents)
        first = max(seeds, key=lambda slot: not _is_uniform(seeds[slot]))
        if not _is_uniform(seeds[first]):
            seeds[first] = _stored(seeds[first])
        ready, hidden = _true_after(seeds[first]), self._hidden(self._devices[first])
        copies = [_selected(ready, x) if slot in hidden else x for slot, x in enumerate(operands)]
        for slot in wanted:
            copies[slot] = mark(copies[slot], object())
        outputs = [self._outputs[slot] for slot in seeds]
        outputs = rebuilt(outputs, dict(zip(self._inputs, copies, strict=True)))
        found = vjp(outputs, [*seeds.values()], [copies[slot] for slot in wanted], fixed=copies)
        return {slot: d for slot, d in zip(wanted, found, strict=True) if d is not None}

    def _hidden(self, device: str) -> set[int]:
        """Few operands, of which each computed value needs one. So most weights are read as is."""
        needs = {x: (place == device) << n for n, (x, place) in enumerate(self._inputs.items())}
        hidden = 0
        for node in UOp.sink(*self._outputs).toposort(lambda node: node not in self._inputs)[:-1]:
            mask = needs[node] = functools.reduce(operator.or_, map(needs.__getitem__, node.src), 0)
            is_free = node.op in Group.MOVEMENT or node.op in Group.CONVERSION or is_mark(node)
            if not is_free and not mask & hidden:
                hidden |= mask & -mask
        return {slot for slot in range(len(self._inputs)) if hidden >> slot & 1}


def _stored(x: UOp) -> UOp:
    return UOp(Ops.CONTIGUOUS, x.dtype, (x,))


def _selected(condition: UOp, x: UOp) -> UOp:
    return condition.where(x, UOp.const(0, x.dtype))


def _is_uniform(x: UOp) -> bool:
    while x.op in Group.MOVEMENT:
        x = x.src[0]
    return not x.shape


def _true_after(x: UOp) -> UOp:
    """A 0-d condition that holds for any floats, but that reads one of them."""
    corner = [as_dim(simplify(as_node(size).minimum(1))) for size in x.shape]
    first = tensors.shrink(x, [0] * len(corner), corner)
    return _stored(tensors.reduce((first < 0.0) | ~(first < -1.0), Ops.AND, range(len(corner))))
