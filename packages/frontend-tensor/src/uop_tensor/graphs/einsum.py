"""Contractions of operands whose axes have labels.

Operands are contracted two at a time, each pair as a sum over the last axes of a broadcast product,
which is the form that code generation tiles as it does a matmul.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from uop.dtypes import widened
from uop.errors import ShapeError
from uop.ir import Dim, Ops, UOp, tensors
from uop_tensor.graphs.arithmetic import binary
from uop_tensor.graphs.promotion import common_dtype
from uop_tensor.graphs.reductions import reduce
from uop_tensor.shapes import along, common_size, number, shown, stretch

MAX_OPERANDS = 64
"""Choosing the order of products takes far more than linear time."""
Labels = Sequence[Hashable]
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    node: UOp
    labels: Labels


def parse(subscripts: str, shapes: Sequence[Sequence[Dim]]) -> tuple[list[Labels], Labels]:
    """The labels of each operand and of the result. An ellipsis's axes count from its end."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    texts = given.split(",")
    if len(texts) != len(shapes):
        raise ValueError(f"einsum {subscripts!r} names {len(texts)} operands, not {len(shapes)}")
    if len(texts) > MAX_OPERANDS:
        raise ValueError(
            f"einsum takes at most {MAX_OPERANDS} operands, not {len(texts)}. Call it on some of "
            "them first."
        )
    inputs: list[Labels] = []
    for text, shape in zip(texts, shapes, strict=True):
        inputs.append(_labels(text, len(shape) - len(text.replace("...", "")), subscripts))
        if len(inputs[-1]) != len(shape):
            raise ShapeError(f"einsum's {text!r} does not fit an operand of shape {shown(shape)}")
    uses = Counter(label for labels in inputs for label in labels)
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in uses if isinstance(x, str) and uses[x] == 1))
    unnamed = sum(isinstance(label, int) for label in uses)
    output = _labels(wanted, unnamed, subscripts)
    if len(set(output)) < len(output) or not uses.keys() >= set(output):
        raise ValueError(
            f"in einsum {subscripts!r}, each letter of the result must be there once, and in an "
            "operand"
        )
    if unnamed and "..." not in wanted:
        raise ValueError(f"einsum {subscripts!r} needs ... in its result, for {unnamed} more axes")
    return inputs, output


def _labels(text: str, unnamed: int, subscripts: str) -> Labels:
    match = _TERM.fullmatch(text)
    if match is None:
        raise ValueError(f"in einsum {subscripts!r}, {text!r} is not letters with at most one ...")
    return [*match[1], *(range(-unnamed, 0) if match[2] else ()), *match[3]]


def contract(operands: Sequence[UOp], inputs: Sequence[Labels], output: Labels, name: str) -> UOp:
    """The product of the operands, summed over each label that `output` lacks."""
    dtype = common_dtype(operands)
    terms = [
        _diagonal(x.cast(dtype).cast(widened(dtype)), labels, name)
        for x, labels in zip(operands, inputs, strict=True)
    ]
    sizes = _sizes(terms, name)

    def kept(chosen: Sequence[int]) -> Labels:
        """The labels of the chosen terms that the result or another term still needs."""
        needed = {x for i, term in enumerate(terms) if i not in chosen for x in term.labels}
        own = dict.fromkeys(x for i in chosen for x in terms[i].labels)
        inner = [x for x in own if x in needed and x not in output]
        return [*(x for x in output if x in own), *inner]

    def cost(pair: Sequence[int]) -> tuple[int, int]:
        def volume(labels: Labels) -> int:
            return math.prod(shown(sizes[label]) for label in set(labels))

        first, second = (terms[i].labels for i in pair)
        return volume(kept(pair)) - volume(first) - volume(second), volume([*first, *second])

    for i, term in enumerate(terms):
        if len(labels := kept([i])) < len(term.labels) or len(terms) == 1:
            terms[i] = _combined([term], labels, sizes)
    while len(terms) > 1:  # Greedily, the pair that shrinks the most.
        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        merged = _combined([terms[i] for i in pair], kept(pair), sizes)
        terms = [*(term for i, term in enumerate(terms) if i not in pair), merged]
    return terms[0].node.cast(dtype)


def _diagonal(x: UOp, labels: Labels, name: str) -> _Term:
    """Only the elements whose indices agree along the axes that share a label."""
    distinct = list(dict.fromkeys(labels))
    if len(distinct) == len(labels):
        return _Term(x, labels)
    shape = tuple(x.shape[labels.index(label)] for label in distinct)
    positions = UOp.const(0)
    for axis, label in enumerate(labels):
        place = distinct.index(label)
        if common_size(shape[place], x.shape[axis]) is None:
            raise ShapeError(
                f"{name} needs equal sizes for {label!r} in the shape {shown(x.shape)}"
            )
        stride = tensors.product(x.shape[axis + 1 :])
        positions += along(tensors.iota(shape[place]) * stride, place, shape)
    return _Term(tensors.gather(x, positions), distinct)


def _sizes(terms: Sequence[_Term], name: str) -> dict[Hashable, Dim]:
    """The size of each label. An axis of size 1 is broadcast."""
    sizes: dict[Hashable, Dim] = {}
    for node, labels in terms:
        for label, size in zip(labels, node.shape, strict=True):
            known = sizes.setdefault(label, size)
            if (common := common_size(known, size)) is not None:
                sizes[label] = common
            elif number(known) == 1:
                sizes[label] = size
            elif number(size) != 1:
                listed = " and ".join(str(shown(term.node.shape)) for term in terms)
                axis = repr(label) if isinstance(label, str) else "one axis"
                raise ShapeError(
                    f"{name} cannot multiply {listed}: {axis} has the sizes {shown(known)} and "
                    f"{shown(size)}"
                )
    return sizes


def _combined(terms: Sequence[_Term], kept: Labels, sizes: dict[Hashable, Dim]) -> _Term:
    every = list(dict.fromkeys([*kept, *(label for term in terms for label in term.labels)]))
    shape, factors = tuple(sizes[label] for label in every), []
    for node, labels in terms:
        ordered = tensors.permute(node, [labels.index(x) for x in every if x in labels])
        spaced = [node.shape[labels.index(x)] if x in labels else 1 for x in every]
        factors.append(stretch(tensors.reshape(ordered, spaced), shape, "a contraction"))
    product = binary(Ops.MUL, *factors) if len(factors) == 2 else factors[0]
    return _Term(reduce(product, Ops.ADD, tuple(range(len(kept), len(every)))), kept)
