"""Guesses at what ops cost, for heuristics. No answer may depend on them."""

from uop.ir.ops import Group, Ops

COSTLY_OPS = {
    **dict.fromkeys(Group.TRANSCENDENTAL, 16),
    **dict.fromkeys(Group.DIVISION | {Ops.DIV, Ops.SQRT}, 4),
    Ops.THREEFRY: 80,
}
"""In cheap vector operations, of which any other elementwise op is one."""
