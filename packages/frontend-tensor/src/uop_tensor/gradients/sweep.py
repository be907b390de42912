"""Takes the gradient of a history, and gives it cells.

A history is differentiated as one graph, which the scheduler fuses with the forward pass. One that
is very deep is cut into stretches, and the tensors between them are computed and kept.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from uop.ir import UOp, tensors
from uop.runtime import driver
from uop.runtime.device import MESH_JOINER
from uop.runtime.storage import Storage
from uop_autodiff import vjp
from uop_autodiff.marks import is_mark, mark, rebuilt, values_of
from uop_tensor.cells import MAX_DEPTH, Cell, StoredCell, new_cell
from uop_tensor.gradients.history import (
    BACKWARD,
    History,
    Leaf,
    Lost,
    Purpose,
    Step,
    recording,
)
from uop_tensor.graphs import updates
from uop_tensor.tracing.trace import ACTIVE


class _Cut:
    """The tag of a tensor that lies between two stretches."""


def _is_step(node: UOp) -> bool:
    return is_mark(node) and isinstance(node.tag, Step)


def _realized(graphs: Sequence[UOp], devices: Iterable[str]) -> list[UOp]:
    storages = [Storage(*placed) for placed in zip(values_of(graphs), devices, strict=True)]
    driver.realize(storages)
    return [storage.version for storage in storages]


def _stretches(root: UOp) -> list[list[UOp]]:
    """For each stretch, the earliest first, the tensors in it that later ones read."""
    ends: dict[int, dict[UOp, None]] = defaultdict(dict)
    ends[root.tag.depth // MAX_DEPTH][root] = None
    for number in range(max(ends), 0, -1):

        def enter(node: UOp, number: int = number) -> bool:
            if _is_step(node) and (earlier := node.tag.depth // MAX_DEPTH) < number:
                ends[earlier][node] = None
                return False
            return True

        UOp.sink(*ends[number]).toposort(enter)
    return [list(ends[number]) for number in sorted(ends) if ends[number]]


def gradients(
    history: History, seed: UOp, purpose: Purpose, wanted: Callable[[object], bool], may_cut: bool
) -> dict[UOp, UOp]:
    """The gradient for each mark whose tag is wanted. The graphs still hold marks, if uncut."""
    root, trace = history.graph, ACTIVE.get()
    if trace is not None:
        trace.root.has_differentiated = True
    is_cut = may_cut and trace is None and history.depth >= MAX_DEPTH
    stretches = _stretches(root) if is_cut else [[root]]

    cuts: dict[UOp, UOp] = {}
    graphs = []
    for ends in stretches:
        graphs.append(rebuilt(ends, cuts, _is_step))
        if ends is not stretches[-1]:
            values = _realized(graphs[-1], (end.tag.device for end in ends))
            cuts |= {end: mark(x, _Cut()) for end, x in zip(ends, values, strict=True)}

    totals = {cuts.setdefault(root, root): seed}
    devices = {cut: end.tag.device for end, cut in cuts.items() if end is not root}
    while stretches:
        pairs = zip(stretches.pop(), graphs.pop(), strict=True)
        seeds = [(graph, totals.pop(cuts[end])) for end, graph in pairs if cuts[end] in totals]
        outputs = [graph for graph, _ in seeds]
        marks = list(filter(is_mark, UOp.sink(*outputs).toposort()))
        for lost in (node.tag for node in marks if isinstance(node.tag, Lost)):
            lost.require_not(purpose)
        inputs = [node for node in marks if isinstance(node.tag, _Cut) or wanted(node.tag)]
        found = zip(inputs, vjp(outputs, [seed for _, seed in seeds], inputs), strict=True)
        parts = {
            x: totals[x] + part if x in totals else part for x, part in found if part is not None
        }
        if stretches:
            places = [devices.get(x) or x.tag.device for x in parts]
            parts = dict(zip(parts, _realized(list(parts.values()), places), strict=True))
        totals |= parts
    return {node: _placed(total, node) for node, total in totals.items()}


def _placed(gradient: UOp, node: UOp) -> UOp:
    """A sharded tensor's gradient is split, or replicated, as the tensor is."""
    is_sharded = MESH_JOINER in getattr(node.tag, "device", "")
    return tensors.placed_like(gradient, node) if is_sharded else gradient


def backward(history: History, seed: UOp, result: Cell) -> None:
    """Add to the gradient of every leaf."""
    totals = gradients(history, seed, BACKWARD, lambda tag: isinstance(tag, Leaf), may_cut=True)
    sums: dict[Leaf, UOp] = {}
    for node, part in zip(totals, values_of(totals.values()), strict=True):
        leaf = node.tag
        if leaf not in sums and leaf.grad is not None:
            sums[leaf] = leaf.grad.current().version
        sums[leaf] = sums[leaf] + part if leaf in sums else part
    cells = [_grad_with(leaf, total) for leaf, total in sums.items()]
    del totals, sums  # They would keep an old `.grad` from being overwritten.
    realize_together([result, *cells])


def _grad_with(leaf: Leaf, total: UOp) -> Cell:
    """An old `.grad` is written in place, so that whoever holds it sees the sum."""
    if leaf.grad is None:
        cell = leaf.grad = new_cell(total, leaf.device)
        return cell
    cell = leaf.grad.current()
    with recording(False):
        cell.write(updates.assign(cell.version, (), total, cell.device), ())
    return cell


def realize_together(cells: Iterable[Cell]) -> None:
    """A value and its gradients share most of their work, which each would repeat by itself."""
    driver.realize([cell.storage for cell in cells if isinstance(cell, StoredCell)])
