"""Turns the graph of one example into that of a batch, which lies along a new first axis.

Only what depends on a batched input gains the axis. The rest is computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from uop import dtypes
from uop.errors import TraceError
from uop.ir import Callee, Group, Ops, UOp, tensors
from uop.ir.node import Dim, as_node
from uop.ir.shapes import as_dims, offsets_of
from uop.runtime.running.buffers import new_buffer
from uop_autodiff import marks
from uop_autodiff.kernels.batching import batched_kernel, status_slots
from uop_autodiff.kernels.tapes import is_trips
from uop_autodiff.sums import summed
from uop_autodiff.tensor_rules import is_whole


class Batch:
    """The batched form of `outputs`, given that of some nodes. It does not look below `fixed`."""

    def __init__(
        self,
        outputs: Iterable[UOp],
        inputs: Mapping[UOp, UOp],
        size: Dim,
        fixed: Iterable[UOp] = (),
    ) -> None:
        self.size = size
        self._done = {x: x for x in fixed} | dict(inputs)
        self._batched = set(inputs)
        for node in UOp.sink(*outputs).toposort(lambda node: node not in self._done)[:-1]:
            if self._batched.isdisjoint(node.src):
                self._done[node] = marks.with_sources(node, self._done)
                continue
            rule = _RULES.get(node.op)
            if rule is None:
                raise TraceError(f"vmap cannot batch a {node.op.name}. Do that outside it.")
            new = self._done[node] = rule(self, node)
            new.origin = new.origin or node.origin
            if new.dtype is dtypes.void or len(new.shape) > len(node.shape):
                self._batched.add(node)

    def varies(self, node: UOp) -> bool:
        return node in self._batched

    def of(self, node: UOp) -> UOp:
        """With the batch's axis only if it varies."""
        return self._done[node]

    def whole(self, node: UOp) -> UOp:
        """With the batch's axis in any case."""
        x = self._done[node]
        return x if node in self._batched else _repeated(x, self.size)

    def spread(self, node: UOp, shape: Sequence[Dim]) -> UOp:
        """As an operand beside others of an example's `shape`, where it may be 0-d."""
        if node.shape or not shape:
            return self.whole(node)
        return _along_batch(self.of(node), shape) if self.varies(node) else self.of(node)

    def positions(self, node: UOp, length: Dim) -> UOp:
        """Positions in one example of this length, as positions in the batch."""
        return self.whole(node) + _along_batch(tensors.iota(self.size) * length, node.shape)


def _repeated(x: UOp, size: Dim) -> UOp:
    """One `EXPAND` on top, where the scheduler looks for what a contraction reuses."""
    shape = (size, *x.shape)
    if x.op is Ops.CAST and x.src[0].op is Ops.EXPAND:
        return x.replace(src=[tensors.expand(x.src[0].src[0], shape)])
    return tensors.expand(x.src[0] if x.op is Ops.EXPAND else x, shape)


def _along_batch(x: UOp, shape: Sequence[Dim]) -> UOp:
    return tensors.expand(tensors.reshape(x, (*x.shape, *[1] * len(shape))), (*x.shape, *shape))


def _shifted(axes: Iterable[int]) -> tuple[int, ...]:
    return tuple([axis + 1 for axis in axes])


def _elementwise(batch: Batch, node: UOp) -> UOp:
    if not node.shape:
        return node.replace(src=map(batch.of, node.src))
    return node.replace(src=[batch.spread(x, node.shape) for x in node.src])


def _same(batch: Batch, node: UOp) -> UOp:
    if marks.is_ruled(node):
        return node.replace(src=(batch.whole(node.src[0]), batch.of(node.src[1])))
    return node.replace(src=[batch.of(node.src[0])])


def _shard(batch: Batch, node: UOp) -> UOp:
    if node.arg is None:
        return node.replace(src=map(batch.whole, node.src))
    axis = None if node.arg.axis is None else node.arg.axis + 1
    return node.replace(src=[batch.of(node.src[0])], arg=node.arg._replace(axis=axis))


def _reshape(batch: Batch, node: UOp) -> UOp:
    return tensors.reshape(batch.of(node.src[0]), (batch.size, *node.shape))


def _expand(batch: Batch, node: UOp) -> UOp:
    return tensors.expand(batch.of(node.src[0]), (batch.size, *node.shape))


def _permute(batch: Batch, node: UOp) -> UOp:
    return tensors.permute(batch.of(node.src[0]), (0, *_shifted(node.arg)))


def _flip(batch: Batch, node: UOp) -> UOp:
    return tensors.flip(batch.of(node.src[0]), _shifted(node.arg))


def _region(batch: Batch, node: UOp) -> UOp:
    x, offsets = batch.of(node.src[0]), (0, *as_dims(offsets_of(node)))
    shape = (batch.size, *node.shape)
    if node.op is Ops.PAD:
        return tensors.pad(x, offsets, shape)
    return tensors.shrink(x, offsets, shape, (1, *node.arg))


def _windows(batch: Batch, node: UOp) -> UOp:
    arg = node.arg._replace(axis=node.arg.axis + 1)
    return node.replace(src=(batch.of(node.src[0]), as_node(batch.size), *node.src[1:]), arg=arg)


def _reduction(batch: Batch, node: UOp) -> UOp:
    arg = node.arg._replace(axes=_shifted(node.arg.axes))
    return node.replace(src=[batch.of(node.src[0])], arg=arg)


def _gather(batch: Batch, node: UOp) -> UOp:
    x, positions = node.src
    found = batch.positions(positions, x.shape[0]) if batch.varies(x) else batch.of(positions)
    return tensors.gather(batch.of(x), found)


def _update(batch: Batch, node: UOp) -> UOp:
    base, positions, value = node.src
    old, new = batch.whole(base), batch.spread(value, positions.shape)
    if node.op is Ops.ASSIGN and is_whole(node):
        found = tensors.reshape(tensors.positions_of(old), (batch.size, *positions.shape))
    else:
        found = batch.positions(positions, base.shape[0])
    return tensors.reshape(node.replace(src=(tensors.flatten(old), found, new)), old.shape)


def _check(batch: Batch, node: UOp) -> UOp:
    """A fault in any example is one of the whole batch."""
    x, flag = map(batch.of, node.src)
    if flag.shape:
        flag = tensors.reduce(flag, Ops.AND, [0]) if flag.dtype.is_bool else _largest(flag)
    return node.replace(src=(x, flag))


def _largest(counts: UOp) -> UOp:
    """It is 0 for an empty batch."""
    return tensors.reduce(counts, Ops.MAX, [0]).maximum(0)


def _call(batch: Batch, node: UOp) -> UOp:
    kernel, writes = node.arg
    count, names = kernel.arg.buffers, kernel.arg.scalars
    varying = [slot for slot in range(count) if batch.varies(node.src[slot]) or slot in writes]
    slots = frozenset(varying) - status_slots(kernel)
    buffers = [
        tensors.flatten(batch.whole(x) if slot in slots else batch.of(x))
        for slot, x in enumerate(node.src[:count])
    ]
    scalars = []
    for name, x in zip(names, node.src[count:], strict=True):
        if batch.varies(x) and not is_trips(name):
            raise TraceError(
                f"vmap cannot give the kernel {kernel.arg.name} a scalar that differs between "
                "examples. Pass it in an array."
            )
        scalars.append(_largest(batch.of(x)) if batch.varies(x) else batch.of(x))
    callee = Callee(batched_kernel(kernel, slots), writes)
    return node.replace(src=(*buffers, *scalars, as_node(batch.size)), arg=callee)


def _result(batch: Batch, node: UOp) -> UOp:
    """A status is shared by the batch, and keeps its shape."""
    call = node.src[0]
    result = node.replace(src=[batch.of(call)])
    is_status = node.arg in status_slots(call.arg.kernel)
    return result if is_status else tensors.reshape(result, (batch.size, *node.shape))


def _group(batch: Batch, node: UOp) -> UOp:
    operands, values = marks.parts_of(node)
    rule = _BatchedRule(node.tag, list(map(batch.varies, operands)))
    return node.replace(src=(*map(batch.of, operands), *map(batch.whole, values)), tag=rule)


class _BatchedRule(marks.Rule):
    """A rule for one example, applied to a batch. An operand that is shared gets the sum."""

    def __init__(self, rule: marks.Rule, varies: Sequence[bool]) -> None:
        self._rule, self._varies = rule, varies

    def pull_back(
        self,
        operands: Sequence[UOp],
        values: Sequence[UOp],
        cotangents: Mapping[int, UOp],
        wanted: Collection[int],
    ) -> Mapping[int, UOp]:
        inputs: dict[UOp, UOp] = {}

        def example(x: UOp) -> UOp:
            stand_in = new_buffer(None, x.dtype, x.shape[1:], "")
            inputs[tensors.unshaped(stand_in)] = rows_of(x)
            return stand_in

        pairs = list(zip(operands, self._varies, strict=True))
        given = [example(x) if varies else x for x, varies in pairs]
        seeds = {slot: example(d) for slot, d in cotangents.items()}
        found = self._rule.pull_back(given, list(map(example, values)), seeds, wanted)
        size = values[0].shape[0]
        batch = Batch(found.values(), inputs, size, [x for x, varies in pairs if not varies])
        totals = {slot: batch.whole(d) for slot, d in found.items()}
        return {slot: d if self._varies[slot] else summed(d, [0]) for slot, d in totals.items()}


def rows_of(x: UOp) -> UOp:
    """A batch as the batched form of a `BUFFER`, which has one axis."""
    return tensors.reshape(x, (x.shape[0], tensors.product(x.shape[1:])))


_RULES: dict[Ops, Callable[[Batch, UOp], UOp]] = {
    **dict.fromkeys(Group.ELEMENTWISE, _elementwise),
    **dict.fromkeys(Group.HINT | {Ops.COPY}, _same),
    **dict.fromkeys((Ops.PAD, Ops.SHRINK), _region),
    **dict.fromkeys((Ops.REDUCE, Ops.SCAN), _reduction),
    **dict.fromkeys(Group.UPDATE, _update),
    Ops.SHARD: _shard,
    Ops.RESHAPE: _reshape,
    Ops.EXPAND: _expand,
    Ops.PERMUTE: _permute,
    Ops.FLIP: _flip,
    Ops.WINDOW: _windows,
    Ops.GATHER: _gather,
    Ops.CHECK: _check,
    Ops.CALL: _call,
    Ops.RESULT: _result,
    Ops.SINK: _group,
}
