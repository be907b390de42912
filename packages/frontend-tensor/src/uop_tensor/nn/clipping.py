"""Gradient clipping, in place and with no read of data, so that it runs under `jit`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from uop.errors import GradientError
from uop_tensor.creation import zeros
from uop_tensor.elementwise import clip, isfinite, maximum, minimum, sqrt
from uop_tensor.gradients.transforms import no_grad
from uop_tensor.nn.functional.precision import wide
from uop_tensor.nn.state import settle
from uop_tensor.tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    distinct = dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters)
    return [gradient for p in distinct if (gradient := p.grad) is not None and gradient.size]


def _total_norm(gradients: list[Tensor], p: float) -> Tensor:
    if not gradients:
        return zeros(())
    device, values = gradients[0].device, map(wide, gradients)
    if p == math.inf:
        return functools.reduce(maximum, (abs(x).max().to(device) for x in values))
    first, *others = ((x * x if p == 2 else abs(x) ** p).sum().to(device) for x in values)
    total = sum(others, first)
    return sqrt(total) if p == 2 else total ** (1 / p)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale all gradients alike, to a joint norm of at most `max_norm`. Gives the norm before."""
    p = float(norm_type)
    if not (p > 0 and max_norm >= 0):
        raise ValueError(f"clipping needs norm_type > 0 and max_norm >= 0, not {p} and {max_norm}")
    gradients = _gradients(parameters)
    with no_grad():
        norm = _total_norm(gradients, p).contiguous()
        settle(norm)
        if error_if_nonfinite and not isfinite(norm):
            raise GradientError(f"the gradients' norm is {norm.item()}, so they cannot be clipped")
        scale = minimum(max_norm / (norm + 1e-6), 1)
        for gradient in gradients:
            gradient *= scale.to(gradient.device)  # noqa: PLW2901
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Hold each element of each gradient within `clip_value` of zero."""
    if not clip_value >= 0:
        raise ValueError(f"clip_value is at least 0, not {clip_value}")
    with no_grad():
        for gradient in _gradients(parameters):
            gradient[...] = clip(gradient, -clip_value, clip_value)
