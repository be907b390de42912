"""Recognises a softmax of one contraction that is the operand of another, as in attention.

With `p = exp(score - shift)`, where the shift is a function of the row's largest score, every sum
over the keys must be linear in `p`. Then a sum that was begun under a smaller peak can be rescaled.
"""

from __future__ import annotations

from typing import NamedTuple

from uop.ir import Math, Ops, UOp, substitute, transform
from uop.ir.algebra import simplify
from uop.ir.loops import TRUE
from uop_codegen.gpu.schedule.code import Axes
from uop_codegen.gpu.schedule.slabs import Operand
from uop_codegen.loops.ranges import is_free
from uop_codegen.schedule.nests import Nest


class Attention(NamedTuple):
    """The parts of the nest. Every value that varies with the key is in terms of one range."""

    stages: tuple[UOp, ...]
    """The nest's own, with what was staged for each row computed in place."""
    batch: Axes
    query: Operand
    key: Operand
    value: Operand
    """Its lines are the columns of the result, and it is summed over the keys."""
    dot: UOp
    """The reduction of a query and a key."""
    peak: UOp
    """The reduction that gives the largest score. Its operand is the score."""
    power: UOp
    weighted: UOp
    """The reduction of weights and values."""
    weight: UOp
    divisor: UOp | None
    """What all of a row's weights are divided by."""
    totals: dict[UOp, UOp]
    """The other sums over the keys, and the term of each."""


def find_attention(nest: Nest) -> Attention | None:
    if not all(map(is_free, nest.ranges)) or any(stage.arg is not None for stage in nest.binders):
        return None
    inner = [binder for child in nest.walk() for binder in child.binders]
    if not any(x.op is Ops.REDUCE and x.arg.op is Ops.MAX for x in inner):
        return None
    stages = simplify(transform(UOp.sink(*nest.binders), _inline_row)).src
    inside = UOp.sink(*[x for stage in stages for x in stage.src[1:3]])
    nodes = [x for x in _varying(inside) if x.closes]
    peaks = [x for x in nodes if x.op is Ops.REDUCE and x.arg.op is Ops.MAX]
    if len(peaks) != 1 or len(peaks[0].closes) != 1 or any(x.op is Ops.STAGE for x in nodes):
        return None
    (peak,) = peaks
    score, key = peak.src
    terms = {}
    for node in (x for x in nodes if x is not peak and peak in _varying(x)):
        if node.arg.op is not Ops.ADD or [x.src[0] for x in node.closes] != [key.src[0]]:
            return None
        terms[node] = simplify(substitute(node.src[0], {node.src[1]: key}))
    powers = {x for term in terms.values() for x in _varying(term) if _is_power(x, peak)}
    weighted = [node for node in terms if node.scopes - peak.scopes]
    dots = [x for x in _varying(score) if x.closes]
    if (len(powers), len(weighted), len(dots)) != (1, 1, 1):
        return None
    return _divide(nest, stages, dots[0], peak, powers.pop(), weighted[0], terms)


def _divide(
    nest: Nest,
    stages: tuple[UOp, ...],
    dot: UOp,
    peak: UOp,
    power: UOp,
    weighted: UOp,
    terms: dict[UOp, UOp],
) -> Attention | None:
    """Sort the ranges into batch, queries and columns, if both sums are products."""
    keys, product = peak.src[1], terms.pop(weighted)
    if dot.arg.op is not Ops.ADD or dot.src[0].op is not Ops.MUL or product.op is not Ops.MUL:
        return None
    query, key = sorted(dot.src[0].src, key=lambda factor: keys in factor.scopes)
    value, weight = sorted(product.src, key=lambda factor: power in _varying(factor))
    divisor = None
    if weight.op is Ops.DIV and keys not in weight.src[1].scopes:
        # The divisor was built before the terms were renamed, so it holds the same reductions.
        weight, divisor = weight.src
    rows = query.scopes - key.scopes - value.scopes
    columns = value.scopes - weight.scopes
    is_tiled = keys in key.scopes - query.scopes and keys in value.scopes and rows and columns
    is_linear = all(_is_linear(term, power, peak) for term in (weight, *terms.values()))
    is_shared = all(factor.scopes.issuperset(dot.closes) for factor in (query, key))
    if not (is_tiled and is_linear and is_shared) or peak in _varying(value):
        return None
    if not (dot.dtype is peak.dtype is weighted.dtype) or any(
        x.dtype is not dot.dtype for x in terms
    ):
        return None
    if not (rows | columns) <= set(nest.ranges):
        return None
    batch, queries, lines = (
        Axes(tuple(r for r in nest.ranges if r in part))
        for part in (set(nest.ranges) - rows - columns, rows, columns)
    )
    depth, summed = Axes(dot.closes), Axes((keys,))
    operands = Operand(query, queries, depth), Operand(key, summed, depth)
    values = Operand(value, lines, summed)
    return Attention(
        stages, batch, *operands, values, dot, peak, power, weighted, weight, divisor, terms
    )


def _varying(root: UOp) -> list[UOp]:
    """The nodes below that are inside the nest, as opposed to earlier phases."""
    return root.toposort(lambda node: node is root or bool(node.scopes))


def _inline_row(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
    if node.op is not Ops.INDEX or src[0].op is not Ops.STAGE or src[2] is not TRUE:
        return None
    stage = src[0]
    if stage.src[0].op is Ops.ALLOC and stage.scopes and stage.closes == (stage.src[1],):
        return substitute(stage.src[2], {stage.src[1]: src[1]})
    return None


def _is_power(node: UOp, peak: UOp) -> bool:
    if node.op is not Ops.EXP or node.arg is Math.STRICT or node.src[0].op is not Ops.SUB:
        return False
    (score, key), (minuend, shift) = peak.src, node.src[0].src
    reductions = {x for x in _varying(shift) if x.closes}
    is_of_peak = peak in reductions and reductions <= set(_varying(peak))
    return (
        minuend is score and is_of_peak and key not in shift.scopes and shift.scopes <= peak.scopes
    )


def _is_linear(term: UOp, power: UOp, peak: UOp) -> bool:
    """Whether a term is the power, multiplied, divided or masked by what the peak cannot change."""
    while term is not power:
        depending = [slot for slot, x in enumerate(term.src) if peak in _varying(x)]
        zeros = [x for x in term.src[1:] if x.op is Ops.CONST and x.arg == 0]
        is_masked = term.op is Ops.WHERE and len(zeros) == 1 and depending != [0]
        is_scaled = term.op is Ops.MUL or (term.op is Ops.DIV and depending == [0])
        if len(depending) != 1 or not (is_masked or is_scaled):
            return False
        term = term.src[depending[0]]
    return True
