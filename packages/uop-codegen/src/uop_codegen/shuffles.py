"""Replaces strided gathers and scatters with contiguous accesses and shuffles.

Accesses whose lanes are a constant stride apart, and whose starts are neighbours, touch a small
matrix. It is read or written by rows, and transposed in registers. A load may also read elements
between those that it needs, but none before the first or after the last; a store touches no other.
A mask is allowed if it passes a constant number of leading lanes. A load's other lanes are 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from uop import dtypes
from uop.ir import Ops, UOp, simplify, transform
from uop.ir.algebra import linear_form
from uop.ir.loops import TRUE, load, store
from uop.ir.node import users_of
from uop_codegen.grain import power_of_two
from uop_codegen.lanes.values import broadcast, fits_int32, ramp

if TYPE_CHECKING:
    from uop.plugins import PassContext

DENSE_STRIDE = 4
"""Up to this stride, reading every element costs less than picking some."""
_BLOCK_BYTES = 16
"""Shuffles within blocks of this size are the cheapest on every CPU."""


class _Pattern(NamedTuple):
    """What the accesses of one matrix share. Lane `i` is at `origin + offset + stride * i`."""

    origin: UOp
    stride: int
    lanes: int
    used: int
    """The leading lanes that are not masked off."""
    gate: UOp
    wraps: bool
    """Positions are what is left of that sum in 32 bits, and it may not fit in them."""

    def start(self, offset: int, lane: int = 0) -> UOp:
        start = simplify(self.origin + (offset + self.stride * lane))
        return start.cast(dtypes.int32).cast(dtypes.index) if self.wraps else start


def run_length(itemsize: int) -> int:
    """How many neighbours are transposed together."""
    return min(_BLOCK_BYTES // itemsize, 4)


def shuffle_strides(graph: UOp, context: PassContext) -> UOp:
    if not context.device.shuffles:
        return graph
    nodes = graph.toposort()
    strided = {node: found for node in nodes if (found := _pattern_of(node)) is not None}
    if not strided:
        return graph
    offsets: dict[tuple[UOp, _Pattern], set[int]] = {}
    for node, (pattern, offset) in strided.items():
        if node.op is Ops.LOAD:
            offsets.setdefault((node.src[0], pattern), set()).add(offset)
    users = users_of(nodes)

    def continues(node: UOp) -> bool:
        """Whether a store shares its pattern with the one before, whose version only it sees."""
        before = node.src[0]
        if before.op is not Ops.STORE or before not in strided or len(users[before]) > 1:
            return False
        return strided[before][0] == strided[node][0]

    stores = [node for node in strided if node.op is Ops.STORE]
    followed = {node.src[0] for node in stores if continues(node)}
    waiting: dict[UOp, dict[int, UOp]] = {}
    """For a store that is put off, the values of its run so far, by offset."""

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node not in strided:
            return None
        # The origin and the gate may themselves hold a load that has been replaced.
        found = _pattern_of(node.replace(src=src))
        assert found is not None
        pattern, offset = found
        if node.op is Ops.LOAD:
            return _load(src[0], pattern, offset, sorted(offsets[node.src[0], strided[node][0]]))
        values = {**waiting.pop(node.src[0], {}), offset: src[2]}
        if node in followed and max(values) - min(values) + 1 < pattern.stride:
            following = strided[users[node][0]][1]
            if following == offset + 1:
                waiting[node] = values
                return src[0]
        return _store(src[0], pattern, values) if len(values) > 1 else None

    return transform(graph, rebuild)


def _pattern_of(node: UOp) -> tuple[_Pattern, int] | None:
    """The pattern and the offset of an access whose lanes are evenly spaced."""
    if node.op is not Ops.LOAD and node.op is not Ops.STORE:
        return None
    position, gate = node.src[1], node.src[-1]
    lanes = position.dtype.lanes
    used = _leading_lanes(gate) if gate.dtype.lanes > 1 else lanes
    if used < 4 or lanes.bit_count() > 1:
        return None
    terms = list(position.src) if position.op is Ops.ADD else [position]
    steps = next((term for term in terms if term.op is Ops.VECTOR), None)
    if steps is None or any(step.op is not Ops.CONST for step in steps.src):
        return None
    stride = steps.src[1].value
    if stride < 2 or any(step.value != stride * lane for lane, step in enumerate(steps.src)):
        return None
    terms.remove(steps)
    base, wraps = terms[0] if terms else UOp.const(0), False
    if base.op is Ops.CONST:
        base = UOp.const(base.value)
    elif base.op is Ops.BROADCAST:
        base = base.src[0]
        is_narrowed = base.op is Ops.CAST and base.src[0].dtype is dtypes.index
        base = base.src[0] if is_narrowed else base.cast(dtypes.index)
        wraps = is_narrowed and not fits_int32(base)
    else:
        return None
    form = linear_form(base)
    origin, gate = form._replace(constant=0).node(), gate if gate.dtype.lanes == 1 else TRUE
    return _Pattern(origin, stride, lanes, used, gate, wraps), form.constant


def _leading_lanes(mask: UOp) -> int:
    """How many pass, if the mask is that of a loop whose constant size does not fill its lanes."""
    if mask.op is not Ops.LT or mask.src[1].op is not Ops.CONST:
        return 0
    lanes = mask.dtype.lanes
    return min(int(mask.src[1].value), lanes) if mask.src[0] is ramp(1, dtypes.int32, lanes) else 0


def _zeros(version: UOp, lanes: int) -> UOp:
    return broadcast(UOp.const(0, version.dtype), lanes)


def _shuffle(vectors: Sequence[UOp], lanes: Iterable[int]) -> UOp:
    chosen = tuple(lanes)
    return UOp(Ops.SHUFFLE, vectors[0].dtype.vec(len(chosen)), tuple(vectors), chosen)


def _load(version: UOp, pattern: _Pattern, offset: int, offsets: Sequence[int]) -> UOp | None:
    """Equal nodes are one, so the loads of a matrix share their rows and their shuffles."""
    _, stride, lanes, used, gate, _ = pattern
    if stride <= DENSE_STRIDE:
        near = [x for x in offsets if (x - offsets[0]) // stride == (offset - offsets[0]) // stride]
        span = near[-1] - near[0] + stride * (used - 1) + 1
        if span < lanes:
            return None
        starts = [min(start, span - lanes) for start in range(0, span, lanes)]
        rows = [load(version, pattern.start(near[0] + start), gate, lanes) for start in starts]
        wanted = (offset - near[0] + stride * lane for lane in range(used))
        picks = [x + x // lanes * lanes - starts[x // lanes] for x in wanted]
        picks += [len(rows) * lanes] * (lanes - used)
        return _shuffle([*rows, _zeros(version, lanes)] if used < lanes else rows, picks)
    first, count = next(run for run in _runs(offsets) if offset < sum(run))
    width = _width(count, version)
    if width == 1:
        return None
    read = lanes if count >= lanes else width
    first += min((offset - first) // read * read, count - read)
    rows = [load(version, pattern.start(first, lane), gate, read) for lane in range(used)]
    rows += [_zeros(version, read)] * (lanes - used)
    block, place = divmod(offset - first, width)
    joined = [_joined(rows[row::width], block, width) for row in range(width)]
    return _transposed(joined)[place]


def _joined(rows: Sequence[UOp], block: int, width: int) -> UOp:
    """One block of each row, side by side. Each round keeps every other block of two rows."""
    lanes = rows[0].dtype.lanes
    if lanes == width:
        return _shuffle(rows, range(width * len(rows)))
    while len(rows) > 1:
        block, parity = divmod(block, 2)
        kept = [x for x in range(2 * lanes) if x // width % 2 == parity]
        rows = [_shuffle(pair, kept) for pair in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def _store(version: UOp, pattern: _Pattern, values: dict[int, UOp]) -> UOp:
    """`values` are at neighbouring offsets, and no more than the stride."""
    _, stride, lanes, used, gate, _ = pattern
    first, columns = min(values), list(values.values())
    count = len(columns)
    if count == stride <= DENSE_STRIDE and used == lanes:
        for start in range(0, count * lanes, lanes):
            picks = (x % count * lanes + x // count for x in range(start, start + lanes))
            version = store(version, pattern.start(first + start), _shuffle(columns, picks), gate)
        return version
    width = _width(count, version)
    starts = [min(start, count - width) for start in range(0, count, width)]
    joined = [_transposed(columns[start : start + width]) for start in starts]
    if count == lanes:
        for lane in range(used):
            row = _joined([vectors[lane % width] for vectors in joined], lane // width, width)
            version = store(version, pattern.start(first, lane), row, gate)
        return version
    for lane in range(used):
        block = range(lane // width * width, (lane // width + 1) * width)
        for start, vectors in zip(starts, joined, strict=True):
            row = _shuffle([vectors[lane % width]], block)
            version = store(version, pattern.start(first + start, lane), row, gate)
    return version


def _width(count: int, version: UOp) -> int:
    return min(run_length(version.dtype.itemsize), power_of_two(count))


def _runs(offsets: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The first and the length of each run of neighbours."""
    for _, run in groupby(enumerate(offsets), lambda item: item[1] - item[0]):
        items = list(run)
        yield items[0][1], len(items)


def _transposed(vectors: Sequence[UOp]) -> list[UOp]:
    """`n` vectors are a row of `n` by `n` blocks. Each round interleaves halves of each block."""
    width, lanes = len(vectors), vectors[0].dtype.lanes
    half, result = width // 2, list(vectors)
    low = [x // width * width + x % width // 2 + x % 2 * lanes for x in range(lanes)]
    for _ in range(width.bit_length() - 1):
        pairs = zip(result[:half], result[half:], strict=True)
        result = [_shuffle(pair, (x + skip for x in low)) for pair in pairs for skip in (0, half)]
    return result
