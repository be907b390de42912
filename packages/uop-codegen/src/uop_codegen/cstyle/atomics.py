"""Atomics of every op and width: native where the grid has them, else by compare-and-swap.

An element of 8 or 16 bits is swapped as part of the aligned 32-bit word that holds it, so a memory
must extend to a whole word.
"""

from __future__ import annotations

from uop import dtypes
from uop.ir import Ops
from uop.runtime.description import Grid
from uop_codegen.cstyle.access import Array
from uop_codegen.cstyle.arithmetic import apply
from uop_codegen.cstyle.code import Code
from uop_codegen.cstyle.expressions import Expr, in_c, in_memory, infix, opaque, prefix


def atomic(code: Code, grid: Grid, op: Ops, array: Array, position: Expr, x: Expr) -> Expr:
    """An expression that combines `x` into an element, and gives what that was before."""
    pointer = array.pointer(position)
    if (op, array.dtype) in grid.atomics:
        return opaque(code.dialect.atomic(op, array.dtype, pointer, x.text), x.dtype)
    name = f"atomic_{op.name.lower()}_{array.space.name.lower()}_{array.dtype}"
    pointer_type = code.pointer_type(in_memory(array.dtype), array.space)
    parameters = (f"{pointer_type} element", f"{code.type(x.dtype)} x")
    code.define(name, parameters, lambda body: _swap_until_done(body, op, array))
    return opaque(f"{name}({pointer}, {x.text})", x.dtype)


def uncontended(code: Code, op: Ops, array: Array, position: Expr, x: Expr) -> Expr:
    """The same, where no other thread can reach the element. It gives a variable."""
    element = array.at(code.share(position, "at"))
    old = code.declare(code.cast(element, x.dtype), "old")
    new = code.cast(apply(code, op, array.dtype, old, x), element.dtype)
    code.line(f"{element.text} = {new.text};")
    return old


def _swap_until_done(code: Code, op: Ops, array: Array) -> Expr:
    dtype, stored = in_c(array.dtype), in_memory(array.dtype)
    bits, word = dtypes.unsigned(stored.bits), dtypes.unsigned(max(stored.bits, 32))
    word_pointer = code.pointer_type(word, array.space)
    seen, expected, old = Expr("seen", word), Expr("expected", word), Expr("old", dtype)
    new = code.bitcast(code.cast(apply(code, op, array.dtype, old, Expr("x", dtype)), stored), bits)
    part = expected
    if bits is word:
        code.line(f"{word_pointer} word = ({word_pointer})element;")
    else:
        shift, byte_pointer = Expr("shift", word), code.pointer_type(dtypes.uint8, array.space)
        code.line(f"{code.type(word)} byte = (size_t)element & 3, shift = 8 * byte;")
        code.line(f"{word_pointer} word = ({word_pointer})(({byte_pointer})element - byte);")
        part = code.cast(infix(expected, ">>", shift), bits)
        others = prefix("~", infix(code.literal(bits.max, word), "<<", shift))
        new = infix(infix(expected, "&", others), "|", infix(code.cast(new, word), "<<", shift))
    # A plain read of the word would race with the swaps, so the first swap is a guess.
    code.line(f"{code.type(word)} expected, seen = 0;")
    code.line(f"{code.type(dtype)} old;")
    with code.block("do"):
        code.line("expected = seen;")
        code.line(f"old = {code.cast(code.bitcast(part, stored), dtype).text};")
        code.line(f"seen = {code.dialect.compare_and_swap(word, 'word', 'expected', new.text)};")
    code.lines[-1] += f" while ({infix(seen, '!=', expected).text});"
    return old
