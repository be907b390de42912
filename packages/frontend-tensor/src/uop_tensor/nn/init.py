"""Initial values, with PyTorch's distributions. Each writes in place and returns the tensor."""

from __future__ import annotations

import math
from typing import Literal, TypeVar

from uop.dtypes import widened
from uop.errors import ShapeError
from uop_tensor import random
from uop_tensor.creation import eye
from uop_tensor.elementwise import clip, log, minimum, sqrt, where
from uop_tensor.gradients.transforms import no_grad
from uop_tensor.nn.functional.arguments import require_choice
from uop_tensor.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

T = TypeVar("T", bound=Tensor)
Mode = Literal["fan_in", "fan_out"]

_LINEAR = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
_GAINS = {
    **dict.fromkeys(("linear", "sigmoid", *_LINEAR), 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 0.75,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a variance across an activation. `param` is `leaky_relu`'s slope."""
    require_choice(nonlinearity, (*_GAINS, "leaky_relu"), "nonlinearity")
    return _GAINS.get(nonlinearity) or math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _filled(tensor: T, value: Tensor | float) -> T:
    with no_grad():
        tensor[...] = value
    return tensor


def constant_(tensor: T, val: float) -> T:
    """Fill with one number."""
    return _filled(tensor, val)


def zeros_(tensor: T) -> T:
    """Fill with 0."""
    return _filled(tensor, 0)


def ones_(tensor: T) -> T:
    """Fill with 1."""
    return _filled(tensor, 1)


def eye_(tensor: T) -> T:
    """Fill a matrix with the identity."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ needs a matrix, not the shape {tensor.shape}")
    return _filled(tensor, eye(tensor.shape[0], tensor.shape[1], device=tensor.device))


def uniform_(tensor: T, a: float = 0.0, b: float = 1.0) -> T:
    """Draw evenly from `a` to `b`."""
    if a > b:
        raise ValueError(f"uniform_ needs a <= b, not {a} and {b}")
    dtype, device = widened(tensor.dtype), tensor.device
    return _filled(tensor, random.uniform(tensor.shape, low=a, high=b, dtype=dtype, device=device))


def normal_(tensor: T, mean: float = 0.0, std: float = 1.0) -> T:
    """Draw from a normal distribution."""
    drawn = random.normal(
        tensor.shape, mean=mean, std=std, dtype=tensor.dtype, device=tensor.device
    )
    return _filled(tensor, drawn)


def trunc_normal_(
    tensor: T, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> T:
    """Draw from the part of a normal distribution that lies between `a` and `b`."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_ needs a < b and std > 0, not {a}, {b} and {std}")
    # Probabilities near 0 are precise, and those near 1 are not: so draw on the left side.
    side = -1 if a + b > 2 * mean else 1
    low, high = sorted(math.erfc(side * (mean - end) / std / math.sqrt(2)) / 2 for end in (a, b))
    share = random.uniform(tensor.shape, low=low, high=high, device=tensor.device)
    return _filled(tensor, clip(_normal_quantile(share) * (side * std) + mean, a, b))


def _normal_quantile(share: Tensor) -> Tensor:
    """To within 4.5e-4, by formula 26.2.23 of Abramowitz and Stegun."""
    t = sqrt(-2 * log(clip(minimum(share, 1 - share), 1e-37)))
    above = 2.515517 + t * (0.802853 + t * 0.010328)
    distance = t - above / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return where(share < 0.5, -distance, distance)


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ShapeError(f"a tensor of shape {tensor.shape} has no fan-in: it needs two axes")
    outputs, inputs, *window = tensor.shape
    area = math.prod(window)
    return {"fan_in": max(inputs * area, 1), "fan_out": max(outputs * area, 1)}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: Mode, nonlinearity: str) -> float:
    require_choice(mode, ("fan_in", "fan_out"), "mode")
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode])


def _uniform_with_std(tensor: T, std: float) -> T:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: T, gain: float = 1.0) -> T:
    """Draw evenly, with a variance of `2 * gain**2 / (fan_in + fan_out)`."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain))


def xavier_normal_(tensor: T, gain: float = 1.0) -> T:
    """Draw normally, with a variance of `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, std=_xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: T, a: float = 0, mode: Mode = "fan_in", nonlinearity: str = "leaky_relu"
) -> T:
    """Draw evenly, with a variance of `gain**2 / fan`."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: T, a: float = 0, mode: Mode = "fan_in", nonlinearity: str = "leaky_relu"
) -> T:
    """Draw normally, with a variance of `gain**2 / fan`."""
    return normal_(tensor, std=_kaiming_std(tensor, a, mode, nonlinearity))
