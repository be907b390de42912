"""The spec of the kernel level."""

from __future__ import annotations

from collections.abc import Sequence
from types import NoneType

from uop.ir.args import Allocation, AxisKind, Reduction
from uop.ir.loops import memories_of
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.ir.spec import kernels
from uop.ir.spec.elementwise import combines_elements, reduces_elements, shared_forms
from uop.ir.spec.forms import (
    ELEMENT,
    FLAG,
    INDEX,
    VERSION,
    Findings,
    Form,
    Level,
    Problems,
    an_op,
    expect_dtype,
    keeps_dtype,
    show,
)


def _index(node: UOp) -> Problems:
    return expect_dtype("its dtype", node.dtype, node.src[0].dtype.scalar)


def _stage(node: UOp) -> Problems:
    return expect_dtype("its value", node.src[2].dtype, node.dtype.scalar)


def _no_axes(node: UOp) -> Problems:
    if node.arg.axes:
        yield f"its ranges are sources, so it has no axes, but it has {node.arg.axes}"


def _outermost_first(node: UOp) -> Problems:
    ranges = node.closes
    if len(set(ranges)) != len(ranges):
        yield "it closes a range twice"
    for depth, outer in enumerate(ranges):
        for inner in outer.scopes.intersection(ranges[depth + 1 :]):
            yield f"the size of its range {outer.arg!r} depends on a later one, {inner.arg!r}"
    if node.op is Ops.STAGE and not node.src[0].scopes.isdisjoint(ranges):
        yield f"the version that it writes, {show(node.src[0])}, depends on a range that it closes"


def _scan(node: UOp) -> Problems:
    if node.src[1].arg.kind is not AxisKind.ORDERED:
        yield f"its range must be ORDERED, but is {node.src[1].arg.kind.name}"


def _scans_run_along_last_ranges(nodes: Sequence[UOp]) -> Findings:
    scanned = {node.src[1] for node in nodes if node.op is Ops.SCAN}
    for node in nodes:
        for inner in node.closes[:-1] if node.op is Ops.STAGE else node.closes:
            if inner in scanned:
                yield node, f"a SCAN runs along {inner.arg!r}, so it must be a STAGE's last range"


def _closers_are_independent(nodes: Sequence[UOp]) -> Findings:
    bits = {node: 1 << n for n, node in enumerate(x for x in nodes if x.op is Ops.RANGE)}
    closed: dict[UOp, int] = {}  # The ranges that are closed at or below each node, as bits.
    for node in nodes:
        below = 0
        for source in node.src:
            below |= closed[source]
        for inner in node.closes:
            if below & bits[inner]:
                yield node, f"it depends on another node that also closes {inner.arg!r}"
            below |= bits[inner]
        closed[node] = below


def _params_have_one_writer(nodes: Sequence[UOp]) -> Findings:
    memories = memories_of(nodes)
    replaced: set[UOp] = set()
    for node in nodes:
        for version in {Ops.STAGE: node.src[:1], Ops.SINK: node.src}.get(node.op, ()):
            if version in memories and memories[version].op is Ops.PARAM:
                if version in replaced:
                    yield node, f"a version has one writer, but {show(version)} has another"
                replaced.add(version)


_RANGE = an_op(Ops.RANGE)
_REDUCTION = (keeps_dtype, reduces_elements, _no_axes)

_FORMS = {
    **shared_forms(ELEMENT),
    **kernels.KERNEL_FORMS,
    Ops.ALLOC: Form(VERSION, (INDEX,), arg=(Allocation,)),
    Ops.INDEX: Form(ELEMENT, (VERSION, INDEX, FLAG), rules=(_index,)),
    Ops.REDUCE: Form(
        ELEMENT, (ELEMENT,), _RANGE, arg=(Reduction,), rules=(*_REDUCTION, _outermost_first)
    ),
    Ops.SCAN: Form(ELEMENT, (ELEMENT, _RANGE), arg=(Reduction,), rules=(*_REDUCTION, _scan)),
    Ops.STAGE: Form(
        VERSION,
        (VERSION, INDEX, ELEMENT),
        _RANGE,
        arg=(NoneType, Ops),
        rules=(keeps_dtype, _stage, combines_elements, _outermost_first),
    ),
}

KERNEL_LEVEL = Level(
    "kernel",
    _FORMS,
    (
        kernels.root_is_closed,
        kernels.sizes_are_known_at_launch,
        kernels.fits_signature,
        kernels.results_are_what_is_written,
        _closers_are_independent,
        _scans_run_along_last_ranges,
        _params_have_one_writer,
    ),
)
