"""`Module.to`: gives every parameter and buffer another device or float dtype, or none of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError, TraceError
from uop_tensor.creation import asarray
from uop_tensor.gradients.history import FOR_BACKWARD, Lost
from uop_tensor.gradients.transforms import no_grad
from uop_tensor.nn.state import has_data, settle
from uop_tensor.tensor import Tensor, device_named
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


@no_grad()
def move(root: Module, *given: object) -> None:
    device, dtype = _destination(*given)
    parameters = list(root.parameters())
    gradients = {p: p.grad for p in parameters if p.grad is not None}
    moved: dict[Tensor, Tensor] = {}
    for old in (*parameters, *root.buffers(), *gradients.values()):
        new = asarray(old, dtype if old.dtype.is_float else None, device=device)
        if new is not old:
            moved[old] = new
    if moved and ACTIVE.get() is not None:
        raise TraceError("jit cannot move or cast a module. Call .to() outside the function.")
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
