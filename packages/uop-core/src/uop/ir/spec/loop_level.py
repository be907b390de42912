"""The spec of the loop level."""

from __future__ import annotations

import re
from collections.abc import Sequence
from types import NoneType

from uop import dtypes
from uop.ir.args import Allocation, MatrixShape
from uop.ir.loops import TRUE, Branch, Loop
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.spec import kernels, versions
from uop.ir.spec.elementwise import combines_elements, shared_forms
from uop.ir.spec.forms import (
    ELEMENT,
    FLAG,
    INDEX,
    VALUE,
    VERSION,
    VOID,
    Findings,
    Form,
    Level,
    Problems,
    Role,
    an_op,
    expect_dtype,
    keeps_dtype,
    show,
)
from uop.ir.spec.range_kinds import carries_fit_kinds

_CARRIED = Role("a value or a version", lambda node: VALUE.fits(node) or VERSION.fits(node))
_VECTOR = Role("a vector", lambda node: VALUE.fits(node) and node.dtype.lanes > 1)
_SCOPE = an_op(Ops.SCOPE)
_ANY_SCOPE = Role("a RANGE or a SCOPE", lambda node: node.op in Group.SCOPE)
_CONDITION = Role(
    "a scope, or a version that follows an assertion",
    lambda node: node.op in Group.SCOPE or node.dtype.is_memory,
)
_STATUS = Role("a version of an int32 memory", lambda node: node.dtype is dtypes.int32.memory)
_GATE = Role("a bool", lambda node: VALUE.fits(node) and node.dtype.is_bool)
_POSITION = Role(
    "an index, or a vector of index or int32",
    lambda node: (
        INDEX.fits(node)
        or (_VECTOR.fits(node) and node.dtype.scalar in (dtypes.index, dtypes.int32))
    ),
)
_MANY_RESULTS = Role(
    "a FOR, a WHILE, an IF or an ATOMIC",
    lambda node: node.op in Group.CONTROL or node.op is Ops.ATOMIC,
)


def _result(node: UOp) -> Problems:
    maker = node.src[0]
    if maker.op is Ops.ATOMIC:
        yielded = maker.src[::2]
    else:
        yielded = Branch.of(maker).yes if maker.op is Ops.IF else Loop.of(maker).carries
    if not 0 <= node.arg < len(yielded):
        yield f"its slot must be below the {len(yielded)} results of its {maker.op.name}"
    yield from expect_dtype("its dtype", node.dtype, yielded[node.arg].dtype)


def _carry(node: UOp) -> Problems:
    scope, initial = node.src
    yield from expect_dtype("its dtype", node.dtype, initial.dtype)
    if scope in initial.scopes:
        yield f"its initial value, {show(initial)}, must not depend on its own loop"


def _loop(node: UOp) -> Problems:
    if len(node.src) % 2:
        yield f"it needs an update for each carry, but has {len(node.src) - 2} of both together"
    scope, running, carries, updates = Loop.of(node)
    for slot, (carry, update) in enumerate(zip(carries, updates, strict=True)):
        if carry.op is not Ops.CARRY or carry.src[0] is not scope or carry.arg != slot:
            yield f"carry {slot} must be a CARRY of this loop with that slot, but is {show(carry)}"
        yield from expect_dtype(f"update {slot}", update.dtype, carry.dtype)
    if running is not TRUE and running not in carries:
        yield f"`running` must be true or one of its carries, but is {show(running)}"


def _branch(node: UOp) -> Problems:
    condition, yes_scope, no_scope, yes, no = Branch.of(node)
    if len(yes) != len(no):
        yield f"its sides must yield equally many values, but have {len(node.src) - 3} together"
    if yes_scope is no_scope:
        yield "each side needs a scope of its own"
    if not condition.scopes.isdisjoint(node.closes):
        yield "its condition must not depend on either side"
    for slot, (if_yes, if_no) in enumerate(zip(yes, no, strict=True)):
        yield from expect_dtype(f"value {slot} of the second side", if_no.dtype, if_yes.dtype)
        if no_scope in if_yes.scopes or yes_scope in if_no.scopes:
            yield f"value {slot} of one side must not depend on the other side's scope"


def _access(node: UOp) -> Problems:
    version, position, gate = node.src[0], node.src[1], node.src[-1]
    value = node if node.op is Ops.LOAD else node.src[2]
    lanes = value.dtype.lanes
    yield from expect_dtype("its value", value.dtype, version.dtype.vec(lanes))
    for name, source in (("position", position), ("gate", gate)):
        if source.dtype.lanes not in (1, lanes):
            yield f"its {name} must be a scalar or match its value, {value.dtype}: {show(source)}"


def _atomic(node: UOp) -> Problems:
    return expect_dtype("its value", node.src[2].dtype, node.src[0].dtype.scalar)


def _assert(node: UOp) -> Problems:
    if not 1 <= node.arg <= dtypes.int32.max:
        yield f"its number must be a positive int32, but is {node.arg}"


def _made_of_scalars(node: UOp) -> Problems:
    for slot, source in enumerate(node.src):
        yield from expect_dtype(f"source {slot}", source.dtype, node.dtype.scalar)
    if node.op is Ops.VECTOR and len(node.src) != node.dtype.lanes:
        yield f"it needs a source for each of {node.dtype.lanes} lanes, but has {len(node.src)}"


def _one_of_lanes(node: UOp) -> Problems:
    vector = node.src[0].dtype
    yield from expect_dtype("its dtype", node.dtype, vector.scalar)
    if node.op is Ops.LANE and not 0 <= node.arg < vector.lanes:
        yield f"its lane must be one of {vector.lanes}, but is {node.arg}"


def _picks_lanes(node: UOp) -> Problems:
    first = node.src[0].dtype
    yield from expect_dtype("its dtype", node.dtype, first.vec(len(node.arg)))
    for source in node.src[1:]:
        yield from expect_dtype("each source", source.dtype, first)
    if not all(0 <= lane < first.lanes * len(node.src) for lane in node.arg):
        yield f"its sources have {first.lanes * len(node.src)} lanes, but it picks {node.arg}"


def _matrices(node: UOp) -> Problems:
    (a, b, c), (m, n, k) = node.src, node.arg
    yield from expect_dtype("a", a.dtype, a.dtype.vec(m * k))
    yield from expect_dtype("b", b.dtype, a.dtype.vec(k * n))
    yield from expect_dtype("c", c.dtype, c.dtype.vec(m * n))
    yield from expect_dtype("its dtype", node.dtype, c.dtype)
    if a.dtype.is_bool or c.dtype.is_bool or a.dtype.is_float != c.dtype.is_float:
        yield f"it takes floats or integers throughout, but has {a.dtype} and {c.dtype}"


def _custom(node: UOp) -> Problems:
    for number in re.findall(r"\{(\d+)\}", node.arg):
        if int(number) >= len(node.src):
            yield f"its text names operand {number}, but it has {len(node.src)}"


def _scopes_are_closed_once(nodes: Sequence[UOp]) -> Findings:
    closers: dict[UOp, UOp] = {}
    for node in nodes:
        for scope in node.closes:
            if closers.setdefault(scope, node) is not node:
                yield node, f"{show(scope)} is also closed by another {closers[scope].op.name}"
    for node in nodes:
        if node.op is Ops.CARRY:
            closer = closers[node.src[0]]
            carries = Loop.of(closer).carries if closer.op in Group.LOOP else ()
            if not 0 <= node.arg < len(carries) or carries[node.arg] is not node:
                yield node, f"it must be among the carries of the {closer.op.name} of its scope"


_FORMS = {
    **shared_forms(VALUE),
    **kernels.KERNEL_FORMS,
    Ops.RESULT: Form(_CARRIED, (_MANY_RESULTS,), arg=(int,), rules=(_result,)),
    Ops.ALLOC: Form(VERSION, (INDEX,), _ANY_SCOPE, arg=(Allocation,)),
    Ops.SCOPE: Form(VOID, arg=(int,)),
    Ops.CARRY: Form(_CARRIED, (_ANY_SCOPE, _CARRIED), arg=(int,), rules=(_carry,)),
    Ops.FOR: Form(VOID, (an_op(Ops.RANGE), FLAG), _CARRIED, rules=(_loop,)),
    Ops.WHILE: Form(VOID, (_SCOPE, FLAG), _CARRIED, rules=(_loop,)),
    Ops.IF: Form(VOID, (FLAG, _SCOPE, _SCOPE), _CARRIED, rules=(_branch,)),
    Ops.AFTER: Form(_CARRIED, (_CARRIED,), _CONDITION, rules=(keeps_dtype,)),
    Ops.LOAD: Form(VALUE, (VERSION, _POSITION, _GATE), rules=(_access,)),
    Ops.STORE: Form(
        VERSION,
        (VERSION, _POSITION, VALUE, _GATE),
        arg=(NoneType, bool),
        rules=(keeps_dtype, _access),
    ),
    Ops.ATOMIC: Form(
        VOID, (VERSION, INDEX, ELEMENT), arg=(Ops,), rules=(_atomic, combines_elements)
    ),
    Ops.BARRIER: Form(VERSION, (VERSION,), rules=(keeps_dtype,)),
    Ops.ASSERT: Form(_STATUS, (_STATUS, FLAG), arg=(int,), rules=(_assert,)),
    Ops.BROADCAST: Form(_VECTOR, (ELEMENT,), rules=(_made_of_scalars,)),
    Ops.VECTOR: Form(_VECTOR, more=ELEMENT, rules=(_made_of_scalars,)),
    Ops.LANE: Form(ELEMENT, (_VECTOR,), arg=(int,), rules=(_one_of_lanes,)),
    Ops.SHUFFLE: Form(_VECTOR, (_VECTOR,), _VECTOR, arg=(tuple,), rules=(_picks_lanes,)),
    Ops.REDUCE_LANES: Form(
        ELEMENT, (_VECTOR,), arg=(Ops,), rules=(_one_of_lanes, combines_elements)
    ),
    Ops.MMA: Form(VALUE, (VALUE,) * 3, arg=(MatrixShape,), rules=(_matrices,)),
    Ops.CUSTOM: Form(VALUE, more=_CARRIED, arg=(str,), rules=(_custom,)),
    Ops.CUSTOM_WRITE: Form(VERSION, (VERSION,), _CARRIED, arg=(str,), rules=(keeps_dtype, _custom)),
}

LOOP_LEVEL = Level(
    "loop",
    _FORMS,
    (
        kernels.root_is_closed,
        _scopes_are_closed_once,
        kernels.sizes_are_known_at_launch,
        kernels.fits_signature,
        kernels.results_are_what_is_written,
        versions.yields_keep_their_memory,
        versions.versions_form_chains,
        carries_fit_kinds,
    ),
)
