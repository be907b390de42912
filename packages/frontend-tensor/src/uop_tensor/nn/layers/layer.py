"""What the built-in layers share: new parameters, and a `repr` that shows their options."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from uop_tensor.creation import full
from uop_tensor.nn import init
from uop_tensor.nn.module import Module
from uop_tensor.nn.parameter import Parameter
from uop_tensor.tensor import Tensor


class Layer(Module):
    """Keeps each argument of its constructor in an attribute of the same name."""

    def extra_repr(self) -> str:
        shown = []
        for name, argument in inspect.signature(type(self).__init__).parameters.items():
            if name not in vars(self):
                continue
            value = getattr(self, name)
            value = value is not None if name == "bias" else value
            if not isinstance(value, Tensor) and value != argument.default:
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)


def new_parameter(
    shape: int | Sequence[int], device: str | None, dtype: object, value: float = 0.0
) -> Parameter:
    return Parameter(full(shape, value, dtype, device=device))


def reset_affine_map(weight: Tensor, bias: Tensor | None) -> None:
    """Both evenly within `1 / sqrt(fan_in)` of zero."""
    bound = (weight.size // weight.shape[0]) ** -0.5 if weight.size else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)
