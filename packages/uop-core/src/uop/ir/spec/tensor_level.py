"""The spec of the tensor level.

Sizes that must be equal are the same number or node. Totals and extents, which would take algebra
to compare, are checked only where they are constants.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from types import NoneType

from uop import dtypes
from uop.ir.args import (
    BufferId,
    Callee,
    Fault,
    Placement,
    Portion,
    Reduction,
    Signature,
    Transfer,
    Window,
)
from uop.ir.loops import memory_of
from uop.ir.node import Dim, UOp, as_node
from uop.ir.ops import Group, Ops
from uop.ir.shapes import as_dims, offsets_of
from uop.ir.spec.elementwise import combines_elements, reduces_elements, shared_forms
from uop.ir.spec.forms import (
    ELEMENT,
    INDEX,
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
    show_shape,
)

_TENSOR = Role("a tensor of a scalar dtype", ELEMENT.fits)
_FLAT = Role("a 1-D tensor", lambda node: ELEMENT.fits(node) and len(node.shape) == 1)
_POSITIONS = Role("a tensor of dtype index", lambda node: node.dtype is dtypes.index)
_STORED = Role("of a dtype that can be stored", lambda node: node.dtype in dtypes.TENSOR_DTYPES)
_SIZE = Role(
    "a scalar index that is not negative",
    lambda node: INDEX.fits(node) and (node.op is not Ops.CONST or node.arg >= 0),
)
_CHECKED = Role(
    "a 0-d bool or int32",
    lambda node: node.dtype in (dtypes.bool_, dtypes.int32) and not node.shape,
)


def _constants(dims: Sequence[Dim]) -> list[int] | None:
    numbers = [dim for dim in dims if isinstance(dim, int)]
    return numbers if len(numbers) == len(dims) else None


def _one_shape(node: UOp) -> Problems:
    for source in node.src:
        if source.shape and source.shape != node.shape:
            shapes = f"{show_shape(node.shape)} and {show_shape(source.shape)}"
            yield f"its operands must have one shape, or be 0-d, but have {shapes}"


def _check_axes(axes: Sequence[int], x: UOp) -> Problems:
    if len(set(axes)) != len(axes) or not set(axes) <= set(range(len(x.shape))):
        yield f"it needs distinct axes of the shape {show_shape(x.shape)}, but has {axes}"


def _bind(node: UOp) -> Problems:
    variable, value = node.src
    yield from expect_dtype("its value", value.dtype, variable.dtype)
    if value.arg < variable.arg.low or value.arg > variable.arg.high:
        yield f"its value, {value.arg}, must be within the bounds of {variable.arg!r}"


def _reshape(node: UOp) -> Problems:
    before, after = _constants(node.src[0].shape), _constants(node.shape)
    if before is not None and after is not None and math.prod(before) != math.prod(after):
        yield f"it must keep the {math.prod(before)} elements, but has {math.prod(after)}"


def _permute(node: UOp) -> Problems:
    rank = len(node.src[0].shape)
    if sorted(node.arg) != list(range(rank)):
        yield f"it must name each of {rank} axes once, but has {node.arg}"


def _flip(node: UOp) -> Problems:
    return _check_axes(node.arg, node.src[0])


def _expand(node: UOp) -> Problems:
    x = node.src[0]
    yield from _check_axes(node.arg, x)
    wanted = tuple(1 if axis in node.arg else size for axis, size in enumerate(node.shape))
    if x.shape != wanted:
        shapes = f"{show_shape(wanted)}, not of {show_shape(x.shape)}"
        yield f"it repeats the axes {node.arg} of {shapes}"


def _sliding(node: UOp) -> Problems:
    x, (axis, stride, dilation) = node.src[0], node.arg
    yield from _check_axes((axis,), x)
    kept = node.shape[:axis] + node.shape[axis + 2 :]
    if len(node.shape) != len(x.shape) + 1 or kept != x.shape[:axis] + x.shape[axis + 1 :]:
        yield f"it must change only axis {axis} of {show_shape(x.shape)}, into two"
    if min(stride, dilation) < 1:
        yield f"its stride and dilation must be positive, but are {stride} and {dilation}"
    if (numbers := _constants((*node.shape[axis : axis + 2], x.shape[axis]))) is not None:
        count, taps, size = numbers
        if count and taps and (count - 1) * stride + (taps - 1) * dilation >= size:
            yield f"its {count} windows of {taps} taps do not fit an axis of {size}"


def _window(node: UOp) -> Problems:
    x, rank = node.src[0], len(node.src[0].shape)
    if len(node.src) != 1 + 2 * rank:
        yield f"it needs {rank} offsets and {rank} sizes, but has {len(node.src) - 1} in all"
    is_pad = node.op is Ops.PAD
    steps = (1,) * rank if is_pad else node.arg
    if len(steps) != rank or not all(isinstance(step, int) and step > 0 for step in steps):
        yield f"it needs {rank} positive steps, but has {steps}"
    outer, inner = (node.shape, x.shape) if is_pad else (x.shape, node.shape)
    for axis, dims in enumerate(zip(outer, as_dims(offsets_of(node)), inner, steps, strict=True)):
        if (numbers := _constants(dims)) is not None:
            limit, offset, size, step = numbers
            if size > 0 and offset + step * (size - 1) >= limit:
                yield (
                    f"on axis {axis}, {size} elements from {offset}, in steps of {step}, "
                    f"must fit in {limit}"
                )


def _reduction_axes(node: UOp) -> Problems:
    yield from _check_axes(node.arg.axes, node.src[0])
    if node.op is Ops.SCAN and len(node.arg.axes) != 1:
        yield f"it runs along one axis, but has {node.arg.axes}"


def _update(node: UOp) -> Problems:
    _, positions, value = node.src
    yield from expect_dtype("its value", value.dtype, node.dtype)
    if value.shape and value.shape != positions.shape:
        yield (
            f"its value must be 0-d or have the positions' shape, {show_shape(positions.shape)}, "
            f"but has {show_shape(value.shape)}"
        )


def _check(node: UOp) -> Problems:
    is_single = isinstance(node.arg, Fault)
    yield from expect_dtype(
        "its flag", node.src[1].dtype, dtypes.bool_ if is_single else dtypes.int32
    )
    for fault in [node.arg] if is_single else node.arg:
        name = fault.error if isinstance(fault, Fault) else repr(fault)
        error = getattr(builtins, name, None)
        if not (isinstance(error, type) and issubclass(error, Exception)):
            yield f"its fault must name a built-in exception, not {name!r}"


def _shard(node: UOp) -> Problems:
    if len(node.src) != 1 + (node.arg is None):
        yield "it takes either a placement or a second tensor to be placed like"
    elif node.arg is None:
        if node.src[1].shape != node.shape:
            yield f"it cannot be placed like {show(node.src[1])}, which has another shape"
    elif not node.arg.devices:
        yield "it needs at least one device"
    elif node.arg.axis is not None:
        yield from _check_axes((node.arg.axis,), node.src[0])


def _all_reduce(node: UOp) -> Problems:
    for part in node.src:
        if part.dtype is not node.dtype or part.shape != node.shape:
            yield f"its parts must have one dtype and shape, but one is {show(part)}"


def _all_gather(node: UOp) -> Problems:
    for part in node.src:
        if part.dtype is not node.dtype or as_node(part.shape[0]).bounds.high > node.arg:
            yield f"a row of {node.arg} {node.dtype} cannot hold {show(part)}"


def _reduce_scatter(node: UOp) -> Problems:
    if len(node.arg.counts) != len(node.src):
        yield f"it has {len(node.src)} parts, but the counts {node.arg.counts}"
    for part in node.src:
        if part.dtype is not node.dtype or part.shape != (sum(node.arg.counts),):
            yield f"its counts {node.arg.counts} of {node.dtype} do not make up {show(part)}"


def _call(node: UOp) -> Problems:
    """The kernel itself has been verified by now."""
    kernel, writes = node.arg
    if not isinstance(kernel.arg, Signature):
        yield f"its kernel must be a SINK with a Signature, but is {show(kernel)}"
    count, names = kernel.arg.buffers, kernel.arg.scalars
    if len(node.src) != count + len(names):
        yield f"its kernel takes {count} buffers and {len(names)} scalars, not {len(node.src)}"
    for slot, source in enumerate(node.src):
        if len(source.shape) != (slot < count):
            yield f"source {slot} must be {int(slot < count)}-d, but is {show(source)}"
    written = {memory_of(result).arg for result in kernel.src}
    if not written <= set(writes) <= set(range(count)):
        yield f"its kernel writes the slots {sorted(written)} of {count}, but it lists {writes}"
    for inner in kernel.toposort():
        if inner.op is Ops.PARAM:
            given = node.src[inner.arg].dtype
            stored = dtypes.int64 if given is dtypes.index else given
            yield from expect_dtype(f"source {inner.arg}", stored, inner.dtype.scalar)
        elif inner.op is Ops.VARIABLE:
            slot = count + names.index(inner.arg.name)
            yield from expect_dtype(f"source {slot}", node.src[slot].dtype, inner.dtype)


def _result(node: UOp) -> Problems:
    call = node.src[0]
    if node.arg not in call.arg.writes:
        yield f"its slot must be one that the call writes, {call.arg.writes}, but is {node.arg}"
    yield from expect_dtype("its dtype", node.dtype, call.src[node.arg].dtype)


_FIRST_SIZE = {Ops.BUFFER: 0, Ops.IOTA: 0, **dict.fromkeys(Group.MOVEMENT, 1)}


def _sizes_are_known_before_running(nodes: Sequence[UOp]) -> Findings:
    known: set[UOp] = set()
    for node in nodes:
        if node.op in _FIRST_SIZE:
            for size in node.src[_FIRST_SIZE[node.op] :]:
                if size not in known:
                    yield node, f"sizes must be expressions of variables, but one is {show(size)}"
        elif node.op in (Ops.CONST, Ops.VARIABLE, Ops.BIND) or (
            node.op in Group.ELEMENTWISE and known.issuperset(node.src)
        ):
            known.add(node)


_REDUCTION = (keeps_dtype, reduces_elements, _reduction_axes)
_UPDATED = (_FLAT, _POSITIONS, _TENSOR)

_FORMS = {
    **shared_forms(_TENSOR, _one_shape),
    **dict.fromkeys(Group.HINT, Form(_TENSOR, (_TENSOR,), rules=(keeps_dtype,))),
    Ops.SINK: Form(VOID, more=_TENSOR),
    Ops.RESULT: Form(_TENSOR, (an_op(Ops.CALL),), arg=(int,), rules=(_result,)),
    Ops.BUFFER: Form(_STORED, (_SIZE,), arg=(BufferId,)),
    Ops.BIND: Form(_TENSOR, (an_op(Ops.VARIABLE), an_op(Ops.CONST)), rules=(keeps_dtype, _bind)),
    Ops.IOTA: Form(_POSITIONS, (_SIZE,)),
    Ops.RESHAPE: Form(_TENSOR, (_TENSOR,), _SIZE, rules=(keeps_dtype, _reshape)),
    Ops.PERMUTE: Form(_TENSOR, (_TENSOR,), arg=(tuple,), rules=(keeps_dtype, _permute)),
    Ops.FLIP: Form(_TENSOR, (_TENSOR,), arg=(tuple,), rules=(keeps_dtype, _flip)),
    Ops.EXPAND: Form(_TENSOR, (_TENSOR,), _SIZE, arg=(tuple,), rules=(keeps_dtype, _expand)),
    Ops.PAD: Form(_TENSOR, (_TENSOR,), _SIZE, rules=(keeps_dtype, _window)),
    Ops.SHRINK: Form(_TENSOR, (_TENSOR,), _SIZE, arg=(tuple,), rules=(keeps_dtype, _window)),
    Ops.WINDOW: Form(_TENSOR, (_TENSOR,), _SIZE, arg=(Window,), rules=(keeps_dtype, _sliding)),
    Ops.REDUCE: Form(_TENSOR, (_TENSOR,), arg=(Reduction,), rules=_REDUCTION),
    Ops.SCAN: Form(_TENSOR, (_TENSOR,), arg=(Reduction,), rules=_REDUCTION),
    Ops.GATHER: Form(_TENSOR, (_FLAT, _POSITIONS), rules=(keeps_dtype,)),
    Ops.ASSIGN: Form(_TENSOR, _UPDATED, rules=(keeps_dtype, _update)),
    Ops.SCATTER: Form(
        _TENSOR, _UPDATED, arg=(NoneType, Ops), rules=(keeps_dtype, _update, combines_elements)
    ),
    Ops.CHECK: Form(_TENSOR, (_TENSOR, _CHECKED), arg=(Fault, tuple), rules=(keeps_dtype, _check)),
    Ops.CALL: Form(VOID, more=_TENSOR, arg=(Callee,), rules=(_call,)),
    Ops.COPY: Form(_TENSOR, (_TENSOR,), arg=(Transfer,), rules=(keeps_dtype,)),
    Ops.SHARD: Form(
        _TENSOR, (_TENSOR,), _TENSOR, arg=(Placement, NoneType), rules=(keeps_dtype, _shard)
    ),
    Ops.ALL_GATHER: Form(_TENSOR, (_FLAT,), _FLAT, arg=(int,), rules=(_all_gather,)),
    Ops.REDUCE_SCATTER: Form(_TENSOR, (_FLAT,), _FLAT, arg=(Portion,), rules=(_reduce_scatter,)),
    Ops.ALL_REDUCE: Form(
        _TENSOR, (_TENSOR,), _TENSOR, arg=(Ops,), rules=(_all_reduce, combines_elements)
    ),
}

TENSOR_LEVEL = Level("tensor", _FORMS, (_sizes_are_known_before_running,))
