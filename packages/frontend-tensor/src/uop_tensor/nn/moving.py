"""`Module.to` and `Module.shard`: they move or cast every parameter and buffer, or none of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError, ShapeError, TraceError
from uop_tensor.creation import asarray
from uop_tensor.gradients.history import FOR_BACKWARD, Lost
from uop_tensor.gradients.transforms import no_grad
from uop_tensor.nn.state import has_data, settle
from uop_tensor.operands import device_named
from uop_tensor.sharding import axis_for
from uop_tensor.tensor import Tensor
from uop_tensor.tracing.trace import ACTIVE

if TYPE_CHECKING:
    from uop_tensor.nn.module import Module

_LEFT_BEHIND = Lost("it is a view of a parameter that .to() has since moved", FOR_BACKWARD)
"""The state of a parameter's former cell. No trace that captured the cell holds after this."""


def _destination(device: object, dtype: object) -> tuple[str | None, DType | None]:
    if isinstance(device, Tensor):
        dtype, device = device.dtype, device.device
    elif dtype is None and not isinstance(device, str):
        device, dtype = None, device
    if not isinstance(device, str | None):
        raise TypeError(f"to takes a device's name and then a dtype, not {device!r} and {dtype!r}")
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if wanted is not None and not wanted.is_float:
        raise DTypeError(f"a module's floats can be cast only to a float dtype, not to {wanted}")
    return device and device_named(device), wanted


def move(root: Module, *given: object) -> None:
    device, dtype = _destination(*given)
    _replace(
        root, lambda old, _: asarray(old, dtype if old.dtype.is_float else None, device=device)
    )


def shard(root: Module, devices: Sequence[str] | None, axes: Mapping[str, int | None]) -> None:
    """A tied weight is split if any of its names says so."""
    named: list[tuple[str, Tensor]] = [
        *root.named_parameters(remove_duplicate=False),
        *root.named_buffers(remove_duplicate=False),
    ]
    for pattern in axes:
        if not any(fnmatchcase(name, pattern) for name, _ in named):
            some = ", ".join(repr(name) for name, _ in named[:8])
            raise ValueError(f"no parameter or buffer is named like {pattern!r}. Some are: {some}.")
    chosen: dict[Tensor, int] = {}
    for name, tensor in named:
        if (axis := axis_for(name, axes)) is not None:
            if not -tensor.ndim <= axis < tensor.ndim:
                raise ShapeError(f"{name!r} has the shape {tensor.shape}, and so no axis {axis}")
            chosen.setdefault(tensor, axis)
    _replace(root, lambda old, owner: old.shard(devices, chosen.get(owner)))


@no_grad()
def _replace(root: Module, change: Callable[[Tensor, Tensor], Tensor]) -> None:
    """`change` takes a tensor, and the parameter whose gradient it is or else itself again."""
    parameters = list(root.parameters())
    gradients = {p: p.grad for p in parameters if p.grad is not None}
    moved: dict[Tensor, Tensor] = {}
    owners = {x: x for x in (*parameters, *root.buffers())} | {g: p for p, g in gradients.items()}
    for old, owner in owners.items():
        if (new := change(old, owner)) is not old:
            moved[old] = new
    if moved and ACTIVE.get() is not None:
        raise TraceError("jit cannot move, cast or shard a module. Do it outside the function.")
    # Initial values that are still lazy stay so: a checkpoint may be about to replace them.
    settle(*(new for old, new in moved.items() if has_data(old)))
    for parameter in parameters:
        if parameter in moved:
            is_learnt = parameter.requires_grad
            parameter._cell.gradient = _LEFT_BEHIND
            parameter._cell = moved[parameter]._cell
            parameter.requires_grad_(is_learnt)
            parameter.grad = moved[gradients[parameter]] if parameter in gradients else None
    for module in root.modules():
        for name, buffer in module._buffers.items():
            setattr(module, name, moved.get(buffer, buffer))
