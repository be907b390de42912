"""What holds of a kernel at both of its levels: its root is closed, and fits its signature."""

from __future__ import annotations

from collections.abc import Sequence
from types import NoneType

from uop import dtypes
from uop.ir.args import Axis, Signature
from uop.ir.loops import memories_of
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.spec.forms import INDEX, VALUE, VERSION, VOID, Findings, Form, Role, keeps_dtype, show

_RESULT = Role("a value or a version", lambda node: node.dtype is not dtypes.void)

KERNEL_FORMS = {
    Ops.SINK: Form(VOID, more=_RESULT, arg=(Signature, NoneType)),
    Ops.PARAM: Form(VERSION, (INDEX,), arg=(int,)),
    Ops.RANGE: Form(INDEX, (INDEX,), arg=(Axis,)),
    Ops.PREFETCH: Form(VALUE, (VALUE, VERSION, INDEX), rules=(keeps_dtype,)),
}


def root_is_closed(nodes: Sequence[UOp]) -> Findings:
    for node in nodes:
        if node.op in Group.SCOPE and node in nodes[-1].scopes:
            yield node, "it is still open at the root: something uses it outside what closes it"


def sizes_are_known_at_launch(nodes: Sequence[UOp]) -> Findings:
    known: set[UOp] = set()
    for node in nodes:
        if node.op in (Ops.PARAM, Ops.ALLOC):
            if node.src[0] not in known:
                yield node, f"its size must depend on variables alone, but is {show(node.src[0])}"
        elif node.op in (Ops.CONST, Ops.VARIABLE) or (
            node.op in Group.ELEMENTWISE and known.issuperset(node.src)
        ):
            known.add(node)


def fits_signature(nodes: Sequence[UOp]) -> Findings:
    signature = nodes[-1].arg
    if not isinstance(signature, Signature):
        return
    if len(set(signature.scalars)) != len(signature.scalars):
        yield nodes[-1], f"its scalars must have distinct names, but are {signature.scalars}"
    seen: dict[int | str, UOp] = {}
    for node in nodes:
        if node.op is Ops.PARAM:
            if not 0 <= node.arg < signature.buffers:
                yield node, f"its slot must be below the signature's {signature.buffers} buffers"
            if (other := seen.setdefault(node.arg, node)) is not node:
                yield node, f"a slot has one PARAM, but another size or dtype is in {show(other)}"
        elif node.op is Ops.VARIABLE:
            if node.arg.name not in signature.scalars:
                yield node, f"it must be among the signature's scalars, {signature.scalars}"
            if (other := seen.setdefault(node.arg.name, node)).dtype is not node.dtype:
                yield node, f"a scalar has one dtype, but it is also {other.dtype}"


def results_are_what_is_written(nodes: Sequence[UOp]) -> Findings:
    root = nodes[-1]
    if not isinstance(root.arg, Signature):
        return
    memories = memories_of(nodes)
    for result in root.src:
        if result not in memories or memories[result].op is not Ops.PARAM:
            yield root, f"its results must be versions of PARAMs, but one is {show(result)}"
    returned = {memories[result] for result in root.src}
    for node in nodes:
        if node.op is Ops.STAGE or node.op in Group.WRITE:
            memory = memories[node.src[0]]
            if memory.op is Ops.PARAM and memory not in returned:
                yield node, f"it writes PARAM {memory.arg}, which is not among the kernel's results"
