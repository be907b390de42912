"""Loads and stores: scalars, vectors of neighbours, gathers and scatters, each behind its gate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir.args import Space
from uop_codegen.cstyle.code import Code
from uop_codegen.cstyle.expressions import Expr, Level, Value, in_c, in_memory, infix, opaque


class Array(NamedTuple):
    name: str
    dtype: DType
    """That of its elements in uop."""
    space: Space
    """`REGISTER` is any array that is private to a thread."""

    def at(self, position: Expr) -> Expr:
        return opaque(f"{self.name}[{position.text}]", in_memory(self.dtype))

    def pointer(self, position: Expr) -> str:
        offset = "" if position.constant == 0 else f" + {position.within(Level.PRODUCT)}"
        return self.name + offset


class Access(NamedTuple):
    array: Array
    position: Value
    gate: Value
    lanes: int
    multiple: int
    """A scalar position is a multiple of this."""


def load(code: Code, access: Access) -> Value:
    """Variables that hold what a `LOAD` reads."""
    array, gate = access.array, access.gate[0]
    dtype, hint = in_c(array.dtype), f"{array.name}_"
    if access.lanes == 1:
        element = code.cast(array.at(access.position[0]), dtype)
        if not gate.constant:
            element = code.select(gate, element, code.literal(0, dtype))
        return (code.declare(element, hint),)
    access = _shared(code, access)
    if _is_open(access):
        # A piece that is a name is a lane of a vector that has just been loaded.
        pieces = _read(code, access)
        return tuple(x if x.level is Level.NAME else code.declare(x, hint) for x in pieces)
    if _has_native_mask(access):
        return tuple(code.declare(_masked(code, part), hint) for part in _pieces(code, access))
    return _gated_load(code, access, hint)


def store(code: Code, access: Access, value: Value) -> None:
    array = access.array
    if access.lanes == 1:
        element = array.at(access.position[0])
        _assign(code, element, code.cast(value[0], element.dtype), access.gate[0])
        return
    access = _shared(code, access)
    if _has_native_mask(access):
        for part, piece in zip(_pieces(code, access), value, strict=True):
            code.line(_masked(code, part, piece).text + ";")
        return
    if _is_masked(access):
        value = tuple(map(code.share, value))
    for part in _gated_parts(code, access):
        _write(code, part, value)


def _gated_load(code: Code, access: Access, hint: str) -> Value:
    zeros = code.constant(0, in_c(access.array.dtype).vec(access.lanes))
    value = tuple(code.declare(zero, hint) for zero in zeros)
    for part in _gated_parts(code, access):
        for variable, piece in zip(value, _read(code, part), strict=True):
            code.line(f"{variable.text} = {piece.text};")
    return value


def _write(code: Code, access: Access, value: Value) -> None:
    array, width = access.array, _width(code, access)
    value = tuple(code.cast(piece, in_memory(array.dtype)) for piece in value)
    if width == 1:
        for (position, gate), lane in zip(_lanes(code, access), code.scalars(value), strict=True):
            _assign(code, array.at(position), lane, gate)
        return
    aligned = access.multiple % width == 0
    for number, x in enumerate(code.pieces(value, width)):
        pointer = array.pointer(_offset(code, access.position[0], number * width))
        text = code.dialect.store_vector(pointer, x.text, x.dtype, array.space, aligned=aligned)
        code.line(text + ";")


def _has_native_mask(access: Access) -> bool:
    return _is_masked(access) and access.gate[0].dtype.lanes > 1 and not _is_vector(access.position)


def _pieces(code: Code, access: Access) -> Iterator[Access]:
    for number, mask in enumerate(access.gate):
        width = mask.dtype.lanes
        position = _offset(code, access.position[0], number * width)
        yield Access(access.array, (position,), (mask,), width, 1)


def _masked(code: Code, access: Access, stored: Expr | None = None) -> Expr:
    """A call that loads or stores one masked piece, which would take many lines in its place."""
    array, (mask,), lanes = access.array, access.gate, access.lanes
    dtype = in_c(array.dtype).vec(lanes)
    start, value = (code.literal(0, dtypes.int32),), (Expr("x", dtype),)
    inner = Access(array._replace(name="p"), start, (Expr("mask", mask.dtype),), lanes, 1)
    whole = inner._replace(gate=(code.literal(True, dtypes.bool_),))
    pointer = code.pointer_type(in_memory(array.dtype), array.space, "" if stored else "const")
    parameters = [f"{pointer} p", f"{code.type(mask.dtype)} mask"]
    arguments = [array.pointer(access.position[0]), mask.text]
    if stored:
        parameters.append(f"{code.type(dtype)} x")
        arguments.append(stored.text)
    verb = "store" if stored else "load"
    kind = f"{array.space.name.lower()}_{array.dtype}x{lanes}"

    def touch(body: Code, part: Access) -> Expr | None:
        if stored is None:
            return _read(body, part)[0]
        _write(body, part, value)
        return None

    def choose(body: Code) -> Expr | None:
        is_full = _all_lanes(body, inner.gate)
        call = f"{verb}_lanes_{kind}(p, mask{', x' if stored else ''})"
        if stored is None:
            body.line(f"if (!({is_full})) return {call};")
        else:
            body.line(f"if (!({is_full})) {{ {call}; return; }}")
        return touch(body, whole)

    # A private array stays in registers only if its address goes to no call.
    is_rare = array.space is not Space.REGISTER
    code.define(
        f"{verb}_lanes_{kind}", parameters, lambda body: touch(body, inner), is_rare=is_rare
    )
    code.define(f"{verb}_masked_{kind}", parameters, choose)
    return opaque(f"{verb}_masked_{kind}({', '.join(arguments)})", dtype)


def _assign(code: Code, element: Expr, x: Expr, gate: Expr) -> None:
    guard = "" if gate.constant else f"if ({gate.text}) "
    code.line(f"{guard}{element.text} = {x.text};")


def _read(code: Code, access: Access) -> Value:
    array, width = access.array, _width(code, access)
    stored = in_memory(array.dtype).vec(width)
    if width == 1:
        zero = code.literal(0, stored)
        pieces = [
            array.at(position) if gate.constant else code.select(gate, array.at(position), zero)
            for position, gate in _lanes(code, access)
        ]
    else:
        aligned = access.multiple % width == 0
        starts = [_offset(code, access.position[0], n) for n in range(0, access.lanes, width)]
        pieces = [
            opaque(code.dialect.load_vector(pointer, stored, array.space, aligned=aligned), stored)
            for pointer in map(array.pointer, starts)
        ]
    return tuple(code.cast(piece, in_c(array.dtype)) for piece in code.pieces(pieces))


def _shared(code: Code, access: Access) -> Access:
    position = tuple(code.share(piece, "at") for piece in access.position)
    return access._replace(position=position, gate=tuple(code.share(x, "is") for x in access.gate))


def _is_open(access: Access) -> bool:
    return all(piece.constant for piece in access.gate)


def _is_vector(value: Value) -> bool:
    return len(value) > 1 or value[0].dtype.lanes > 1


def _is_masked(access: Access) -> bool:
    return _is_vector(access.gate) and not _is_open(access)


def _gated_parts(code: Code, access: Access) -> Iterator[Access]:
    """The access as each branch that it needs sees it, while that branch is being written.

    Most masks are for tails, and so are full. A full one takes a branch that tests no lane.
    """
    opened = access._replace(gate=(code.literal(True, dtypes.bool_),))
    if not _is_masked(access):
        with code.when([] if _is_open(access) else access.gate):
            yield opened
    elif _width(code, opened) == 1:
        yield access
    else:
        with code.block(f"if ({_all_lanes(code, access.gate)})"):
            yield opened
        with code.block("else"):
            yield access


def _all_lanes(code: Code, mask: Value) -> str:
    while mask[0].dtype.lanes > 2:
        low, high = code.halves(mask[0])
        mask = (code.declare(infix(low, "&", high), "both"), *mask[1:])
    return " && ".join(x.text for x in code.scalars(mask))


def _width(code: Code, access: Access) -> int:
    if _is_vector(access.position) or _is_masked(access):
        return 1
    if access.array.space is Space.REGISTER and not code.dialect.vector_widths:
        return 1  # Its address is never taken, so that it can stay in registers.
    dtype = in_memory(access.array.dtype).vec(access.lanes)
    return code.dialect.access_width(dtype, access.multiple)


def _lanes(code: Code, access: Access) -> Iterator[tuple[Expr, Expr]]:
    """Each lane's position and gate."""
    positions, gates = code.scalars(access.position), code.scalars(access.gate)
    if len(positions) == 1:
        positions = [_offset(code, positions[0], lane) for lane in range(access.lanes)]
    return zip(positions, gates * (access.lanes // len(gates)), strict=True)


def _offset(code: Code, position: Expr, count: int) -> Expr:
    if position.constant is not None:
        return code.literal(position.constant + count, position.dtype)
    return infix(position, "+", code.literal(count, position.dtype)) if count else position
