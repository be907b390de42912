"""Turns each `SUBGROUP` loop into a `THREAD` loop, in which a warp's threads share its vectors.

A vector of 16 by 8 lanes is spread as `mma.sync` wants its accumulator. With `row = lane // 4` and
`pair = lane % 4`, a thread holds columns `2 * pair` and the next, of `row` and then of `row + 8`.
Elementwise ops do not care which lanes a thread has, so an epilogue needs no exchange. The two
factors of an `MMA` have layouts of their own, and are read straight from memory in those.
"""

from __future__ import annotations

from collections.abc import Sequence

from uop import dtypes
from uop.dtypes import DType
from uop.errors import CompileError
from uop.ir import AxisKind, Group, Ops, UOp, transform
from uop.ir.algebra import simplify
from uop.ir.args import Space
from uop.ir.loops import load, memory_of, new_range, store
from uop.ir.rewrite import substitute
from uop_codegen.lanes.values import lane_of
from uop_codegen.memory import multiples_of
from uop_cuda.helpers import matrix_loader
from uop_cuda.target import WARP
from uop_cuda.tiles import Tile, moved, strides_of, tile_of

_ROWS, _COLUMNS = 16, 8
_LANES = _ROWS * _COLUMNS
_PER_THREAD = _LANES // WARP
_PLACES = ((0, 0), (0, 1), (8, 0), (8, 1))
"""The row and column of each of the first thread's lanes."""
_BLOCK = 8
"""The side of the square of halves that `ldmatrix` reads."""


def spread_over_warps(kernel: UOp) -> UOp:
    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is Ops.FOR and src[0].arg.kind is AxisKind.SUBGROUP:
            return _Warps(node.replace(src=src)).loop()
        return None

    return transform(kernel, rebuild)


def _vector(lanes: Sequence[UOp]) -> UOp:
    return UOp(Ops.VECTOR, lanes[0].dtype.vec(len(lanes)), tuple(lanes))


def _call(function: str, dtype: DType, *operands: UOp) -> UOp:
    places = ", ".join(f"{{{number}}}" for number in range(len(operands)))
    return UOp(Ops.CUSTOM, dtype, operands, f"{function}({places})")


def _unfit(found: str) -> CompileError:
    return CompileError(f"cuda cannot share a SUBGROUP loop among a warp's threads: it has {found}")


class _Warps:
    def __init__(self, closer: UOp) -> None:
        self._closer, self._range = closer, closer.src[0]
        if self._range.src[0].op is not Ops.CONST:
            raise _unfit("a size that is not constant")
        self._count: int = self._range.src[0].value
        self._thread = new_range(self._count * WARP, AxisKind.THREAD)
        self._lane = self._thread & WARP - 1
        self._row, self._pair = self._lane >> 2, self._thread & 3
        self._new = {self._range: self._thread >> WARP.bit_length() - 1}

    def loop(self) -> UOp:
        for node in self._body():
            self._new[node] = self._rebuilt(node)
        return self._new[self._closer]

    def _body(self) -> list[UOp]:
        """What is in the loop, and the vectors that it uses, but for the factors of an `MMA`."""
        outer, found, pending = self._closer.scopes, {self._closer}, [self._closer]
        while pending:
            node = pending.pop()
            sources = node.src
            if node.op is Ops.MMA:
                sources = (sources[2], *self._uniform_parts(node))
            for source in sources:
                makes_vector = node.op is Ops.RESULT and node.dtype.lanes > 1
                is_inside = makes_vector or source.dtype.lanes > 1 or not source.scopes <= outer
                if is_inside and source not in found and source is not self._range:
                    found.add(source)
                    pending.append(source)
        return [node for node in self._closer.toposort() if node in found]

    def _uniform_parts(self, product: UOp) -> list[UOp]:
        parts = []
        for factor in product.src[:2]:
            if factor.op is not Ops.LOAD or not factor.src[2].bounds.low:
                raise _unfit(f"an MMA of a {factor.op.name}, and not of a LOAD with no gate")
            vectors = factor.toposort(lambda node: node.dtype.lanes > 1)
            parts += [x for node in vectors for x in node.src if x.dtype.lanes == 1]
        return parts

    def _sources(self, node: UOp) -> list[UOp]:
        """Where the range names a scope and not a number, the threads' range takes its place."""
        names_scopes = {Ops.FOR: (0, 1), Ops.CARRY: (0, 1), Ops.AFTER: (1, None)}
        places = range(len(node.src))[slice(*names_scopes.get(node.op, (0, 0)))]
        return [
            self._thread if x is self._range and place in places else self._new.get(x, x)
            for place, x in enumerate(node.src)
        ]

    def _rebuilt(self, node: UOp) -> UOp:
        op, src = node.op, self._sources(node)
        if op in (Ops.LANE, Ops.REDUCE_LANES, Ops.ATOMIC, Ops.ALLOC) or op in Group.CUSTOM:
            raise _unfit(f"a {op.name}")
        lanes = node.src[2].dtype.lanes if op is Ops.STORE else node.dtype.lanes
        is_own = op in (Ops.LOAD, Ops.STORE) and _space_of(node.src[0]) is Space.REGISTER
        if lanes == 1 and op is not Ops.STORE and not is_own:
            return node.replace(src=src)
        if lanes != _LANES:
            raise _unfit(f"a {op.name} of {lanes} lanes, and not of {_LANES}")
        if op is Ops.MMA:
            return self._product(node, src[2])
        if op is Ops.VECTOR:
            return self._own_lanes(src)
        if is_own:
            src[1] = self._register_position(node)
        elif op in (Ops.LOAD, Ops.STORE):
            return self._access(node, src)
        dtype = node.dtype if op is Ops.STORE else node.dtype.vec(_PER_THREAD)
        return node.replace(dtype=dtype, src=src)

    def _own_lanes(self, lanes: Sequence[UOp]) -> UOp:
        dtype = lanes[0].dtype
        are_numbers = dtype.is_integer and all(lane.op is Ops.CONST for lane in lanes)
        if are_numbers and (strides := strides_of([lane.arg for lane in lanes], _COLUMNS)):
            return self._positions(Tile(UOp.const(lanes[0].arg), *strides)).cast(dtype)
        chosen = []
        for row, column in _PLACES:
            value, *others = lanes[row * _COLUMNS + column :: 2][:WARP]
            for thread, other in enumerate(others, 1):
                value = self._lane.eq(thread).where(other, value)
            chosen.append(value)
        return _vector(chosen)

    def _corner(self, tile: Tile) -> UOp:
        """The position of this thread's first lane."""
        return tile.start + self._row * tile.row_stride + self._pair * (2 * tile.column_stride)

    def _positions(self, tile: Tile) -> UOp:
        corner, down, across = self._corner(tile), tile.row_stride, tile.column_stride
        return _vector([moved(corner, row * down + column * across) for row, column in _PLACES])

    def _tile(self, position: UOp, columns: int) -> Tile | None:
        tile = tile_of(position, columns)
        return tile and tile._replace(start=substitute(tile.start, self._new))

    def _register_position(self, access: UOp) -> UOp:
        """A warp's `n` elements become `n // 32` for each of its threads."""
        size: int = memory_of(access.src[0]).src[0].value // self._count
        tile = tile_of(access.src[1], _COLUMNS)
        if tile is None or tile[1:] != (_COLUMNS, 1) or size % _LANES:
            raise _unfit(f"an access to registers that is not to {_LANES} neighbours")
        within = simplify(tile.start % size // WARP)
        return self._thread * (size // WARP) + substitute(within, self._new)

    def _access(self, node: UOp, src: list[UOp]) -> UOp:
        version, gate, tile = src[0], src[-1], self._tile(node.src[1], _COLUMNS)
        if tile is None or tile.column_stride != 1 or gate.dtype.lanes > 1:
            position = src[1] if tile is None else self._positions(tile)
            if node.op is Ops.LOAD:
                return load(version, position, gate)
            return store(version, position, src[2], gate)
        # A thread's lanes are two pairs of neighbours, which may each take one access.
        starts = [moved(self._corner(tile), row * tile.row_stride) for row, _ in _PLACES[::2]]
        if node.op is Ops.LOAD:
            pairs = [load(version, start, gate, lanes=2) for start in starts]
            return _vector([lane_of(pair, lane) for pair in pairs for lane in range(2)])
        for half, start in enumerate(starts):
            pair = _vector([lane_of(src[2], 2 * half + lane) for lane in range(2)])
            version = store(version, start, pair, gate)
        return version

    def _product(self, node: UOp, total: UOp) -> UOp:
        (a, b, _), (m, n, k), element = node.src, node.arg, node.src[0].dtype.scalar
        is_float32 = node.dtype.scalar is dtypes.float32
        if (m, n, k * element.itemsize) != (_ROWS, _COLUMNS, 32) or not is_float32:
            raise _unfit(f"an MMA of {element} into {node.dtype.scalar}, of the shape {(m, n, k)}")
        left, right = self._tile(a.src[1], k), self._tile(b.src[1], n)
        if left is None or right is None:
            raise _unfit("an MMA of positions that are not evenly spaced")
        # With the right factor transposed, the sum runs along the columns of both.
        right = Tile(right.start, right.column_stride, right.row_stride)
        factors = self._factor(a.src[0], left, m, k), self._factor(b.src[0], right, n, k)
        return _call(f"mma_{element}", total.dtype, *factors, total)

    def _factor(self, version: UOp, tile: Tile, rows: int, columns: int) -> UOp:
        """One 32-bit word for each block of 8 rows and half of the columns, going down first."""
        if any(x.dtype.is_memory and memory_of(x) is memory_of(version) for x in self._closer.src):
            raise _unfit("an MMA of memory that the same loop writes")
        is_shared = _space_of(version) is Space.LOCAL
        version, (start, down, across) = self._new.get(version, version), tile
        blocks = [(row, column) for column in (0, columns // 2) for row in range(0, rows, _BLOCK)]
        is_aligned = multiples_of(start.toposort())[start] % _BLOCK == 0
        step, unit = max(down, across), min(down, across)
        if version.dtype.is_half and is_shared and is_aligned and unit == 1 and step % _BLOCK == 0:
            # Each 8 threads give the addresses of the lines of one block.
            block, tall = self._lane >> 3, rows // _BLOCK
            corner = (block & tall - 1) * down + (block >> tall - 1 & 1) * across
            line = start + corner * _BLOCK + (self._thread & _BLOCK - 1) * step
            text = matrix_loader(len(blocks), transposed=across != 1) + "({0} + {1})"
            return UOp(Ops.CUSTOM, dtypes.uint32.vec(len(blocks)), (version, line), text)
        corner = start + self._row * down + self._pair * (4 // version.dtype.itemsize * across)
        firsts = [moved(corner, row * down + column * across) for row, column in blocks]
        return _vector([_word(version, first, across) for first in firsts])


def _word(version: UOp, position: UOp, stride: int) -> UOp:
    if not version.dtype.is_half:
        return _call("round_to_tf32", dtypes.uint32, load(version, position))
    low, high = (
        load(version, at).bitcast(dtypes.uint16).cast(dtypes.uint32)
        for at in (position, position + stride)
    )
    return low | high << 16


def _space_of(version: UOp) -> Space:
    memory = memory_of(version)
    return memory.arg.space if memory.op is Ops.ALLOC and len(memory.src) > 1 else Space.GLOBAL
