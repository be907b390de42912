"""The `decompose` pass: one sweep that replaces each elementwise op that the device lacks.

Integer division, `MAX` and `MIN` are left for `late_rewrites`, since the vectoriser reads them as
index arithmetic and as reductions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from uop.dtypes import DType, float32
from uop.ir import AxisKind, Group, Math, Ops, UOp, transform
from uop.ir.loops import Loop
from uop.plugins import PassContext, lazy
from uop_codegen.decompose import halves, integers, rounding
from uop_codegen.decompose.floats import Format, bits_of, magnitude

if TYPE_CHECKING:
    from uop_codegen.decompose.trigonometry import Angle

_FLOAT_BUILDERS: dict[Ops, Callable[..., UOp]] = {
    Ops.EXP: lazy("uop_codegen.decompose.exponential:exp"),
    Ops.EXP2: lazy("uop_codegen.decompose.exponential:exp2"),
    Ops.TANH: lazy("uop_codegen.decompose.exponential:tanh"),
    Ops.ERF: lazy("uop_codegen.decompose.exponential:erf"),
    Ops.LOG: lazy("uop_codegen.decompose.logarithm:log"),
    Ops.LOG2: lazy("uop_codegen.decompose.logarithm:log2"),
    Ops.POW: lazy("uop_codegen.decompose.logarithm:power"),
    Ops.REM: rounding.remainder,
    Ops.MULADD: Format.muladd,
}
_INTEGER_BUILDERS: dict[Ops, Callable[..., UOp]] = {
    Ops.MULHI: integers.multiply_high,
    Ops.THREEFRY: integers.threefry,
    Ops.ABS: lambda x: (x < 0).where(-x, x) if x.dtype.is_signed else x,
}
_ARITHMETIC = Group.ELEMENTWISE - Group.CONVERSION - {Ops.WHERE}


def decompose(graph: UOp, context: PassContext) -> UOp:
    return transform(graph, _Sweep(graph, context).rebuild)


def lacks(context: PassContext, op: Ops, dtype: DType) -> bool:
    """Whether an op that can be decomposed is to be."""
    return context.options.decompose or not context.device.supports(op, dtype)


class _Sweep:
    def __init__(self, graph: UOp, context: PassContext) -> None:
        self.context = context
        self.angles: dict[tuple[UOp, bool], Angle] = {}
        self.accumulators = self._half_accumulators(graph)
        self.unrounded: dict[UOp, UOp] = {}
        """The float32 value of each half accumulator."""

    def _half_accumulators(self, graph: UOp) -> set[UOp]:
        """The carries and updates of reductions over halves.

        They are held in float32: with casts between the two, a loop would be no reduction.
        """
        found: set[UOp] = set()
        for node in graph.toposort():
            if node.op is Ops.FOR and node.src[0].arg.kind is not AxisKind.ORDERED:
                loop = Loop.of(node)
                for carry, update in zip(loop.carries, loop.updates, strict=True):
                    if carry.dtype.is_half and not carry.dtype.is_memory:
                        found |= {carry, update}
        return found

    def rebuild(self, node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if self.accumulators and (new := self._accumulate(node, src)) is not None:
            return new
        if node.op is Ops.CAST:
            return self._cast(src[0], node.dtype)
        if node.op not in _ARITHMETIC and node.op is not Ops.REDUCE_LANES:
            return None
        if src[-1].dtype.is_half:
            return self._on_halves(node, src)
        return self._expand(node, src)

    def _accumulate(self, node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        def wide_sources(wanted: Callable[[UOp], bool]) -> list[UOp]:
            return [
                self.unrounded.get(old, self._cast(new, float32)) if wanted(old) else new
                for old, new in zip(node.src, src, strict=True)
            ]

        if node.op is Ops.FOR and not self.accumulators.isdisjoint(node.src):
            return node.replace(src=wide_sources(self.accumulators.__contains__))
        if not node.dtype.is_half or node.dtype.is_memory:
            return None
        if node.op is Ops.RESULT and node.src[0].op is Ops.FOR:
            if Loop.of(src[0]).carries[node.arg].dtype.is_half:
                return None
            value = node.replace(dtype=float32.vec(node.dtype.lanes), src=src)
        elif node in self.accumulators and (node.op is Ops.CARRY or node.op in _ARITHMETIC):
            value = self._in_float32(node, tuple(wide_sources(lambda old: old.dtype.is_half)))
        else:
            return None
        self.unrounded[node] = value
        return self._cast(value, node.dtype)

    def _cast(self, x: UOp, dtype: DType) -> UOp:
        dtype = dtype.vec(x.dtype.lanes)
        if x.dtype is dtype or not (x.dtype.is_half or dtype.is_half):
            return x.cast(dtype)
        if x.op is Ops.CONST:
            return UOp.const(x.value, dtype)
        if x.dtype.is_half:
            x = halves.widen(x) if lacks(self.context, Ops.CAST, x.dtype) else x.cast(float32)
        if not dtype.is_half:
            return x.cast(dtype)
        x = halves.to_float32_for(x, dtype)
        return halves.narrow(x, dtype) if lacks(self.context, Ops.CAST, dtype) else x.cast(dtype)

    def _on_halves(self, node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        """float32 has over twice the digits, so rounding again changes no basic op's result."""
        op = node.arg if node.op is Ops.REDUCE_LANES else node.op
        if not lacks(self.context, op, src[-1].dtype):
            return None
        if op is Ops.NEG:
            return (bits_of(src[0]) ^ 0x8000).bitcast(node.dtype)
        if op is Ops.ABS:
            return magnitude(src[0])
        wide = tuple(self._cast(x, float32) for x in src)
        return self._cast(self._in_float32(node, wide), node.dtype)

    def _in_float32(self, node: UOp, src: tuple[UOp, ...]) -> UOp:
        expanded = self._expand(node, src)
        if expanded is not None:
            return expanded
        dtype = node.dtype if node.dtype.is_bool else float32.vec(node.dtype.lanes)
        return node.replace(dtype=dtype, src=src)

    def _expand(self, node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        """`node`'s op on `src`, from simpler ops. `None` if it is to stay as it is."""
        op, dtype = node.op, src[-1].dtype
        if not lacks(self.context, op, dtype):
            return None
        if not dtype.is_float:
            return _INTEGER_BUILDERS[op](*src) if op in _INTEGER_BUILDERS else None
        f = Format(dtype, fused=not lacks(self.context, Ops.MULADD, dtype))
        if op is Ops.ABS:
            return magnitude(src[0])
        if op in Group.ROUNDING:
            return rounding.round_to_whole(f, op, src[0])
        if op is Ops.SIN or op is Ops.COS:
            return self._trigonometric(f, node, src[0])
        return _FLOAT_BUILDERS[op](f, *src) if op in _FLOAT_BUILDERS else None

    def _trigonometric(self, f: Format, node: UOp, x: UOp) -> UOp:
        from uop_codegen.decompose import trigonometry  # noqa: PLC0415 - most kernels have none

        # Bounds are read from the old source, since a decomposed one has lost them.
        low, high = node.src[0].bounds
        small = max(-low, high) <= trigonometry.short_limit(f)
        fast = not small and node.arg is Math.FAST
        size = trigonometry.tamed(f, x) if fast else magnitude(x)
        short = small or fast
        # A branch has an identity, so the sine and the cosine of one angle must be given the same.
        if (size, short) not in self.angles:
            self.angles[size, short] = trigonometry.reduce_angle(f, size, short=short)
        angle = self.angles[size, short]
        return trigonometry.sin(f, x, angle) if node.op is Ops.SIN else trigonometry.cos(f, angle)
