"""The derivative of a `CALL`, which is a call of its kernel's adjoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop.ir.tensors import zeros_like
from uop_autodiff.kernels.adjoint import adjoint_of
from uop_autodiff.kernels.finishing import Argument, Derived, Role
from uop_autodiff.kernels.tapes import trips_variable


def scalars_of(call: UOp) -> dict[str, UOp]:
    count, names = call.arg.kernel.arg.buffers, call.arg.kernel.arg.scalars
    return dict(zip(names, call.src[count:], strict=True))


def run(
    derived: Derived, buffers: Mapping[Argument, UOp], scalars: Mapping[str, UOp]
) -> dict[Argument, UOp]:
    """The new version of each argument that a derived kernel writes."""
    kernel, arguments, writes = derived
    results = tensors.call(
        kernel,
        [buffers[argument] for argument in arguments],
        [scalars[name] for name in kernel.arg.scalars],
        writes=writes,
    )
    return {arguments[slot]: result for slot, result in zip(writes, results, strict=True)}


def pull_back(
    call: UOp, operands: Sequence[UOp], wanted: Sequence[int], starts: Mapping[int, UOp]
) -> dict[int, UOp]:
    """The cotangents of the `wanted` sources, whose values are among `operands`.

    `starts` has the cotangents of results, and for other slots, totals that are to be added to.
    """
    backward, counter = adjoint_of(call.arg.kernel, tuple(wanted))
    buffers, scalars = {}, scalars_of(call)
    for slot, operand in enumerate(operands):
        buffers[Argument(Role.INPUT, slot)] = operand
        buffers[Argument(Role.COTANGENT, slot)] = starts.get(slot, zeros_like(call.src[slot]))
    for slot in call.arg.writes:
        buffers[Argument(Role.RESULT, slot)] = UOp(Ops.RESULT, call.src[slot].dtype, (call,), slot)
    if counter is not None:
        counts = [argument for argument in counter.arguments if argument.role is Role.TRIPS]
        none = tensors.reshape(UOp.const(0, dtypes.int64), (1,))
        measured = run(counter, buffers | dict.fromkeys(counts, none), scalars)
        for count in counts:
            trips = tensors.reshape(measured[count], ()).cast(dtypes.index)
            scalars[trips_variable(call.arg.kernel, count.slot).arg.name] = trips
    written = run(backward, buffers, scalars)
    return {**starts, **{slot: x for (role, slot), x in written.items() if role is Role.COTANGENT}}
