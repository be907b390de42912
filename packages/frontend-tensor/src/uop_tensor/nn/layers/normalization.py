"""Normalisation layers. A weight starts at 1 and a bias at 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from uop import dtypes
from uop.errors import ShapeError
from uop_tensor.creation import ones, zeros
from uop_tensor.nn import functional as F
from uop_tensor.nn import init
from uop_tensor.nn.functional.precision import wide
from uop_tensor.nn.layers.layer import Layer, new_parameter
from uop_tensor.shapes import integers
from uop_tensor.tensor import Tensor, as_tensor


class _Norm(Layer):
    def _make_parameters(
        self, shape: Sequence[int], weight: bool, bias: bool, device: str | None, dtype: object
    ) -> None:
        self.weight = new_parameter(shape, device, dtype, 1.0) if weight else None
        self.bias = new_parameter(shape, device, dtype) if weight and bias else None

    def reset_parameters(self) -> None:
        """Return to the initial state."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


class LayerNorm(_Norm):
    """Gives the last axes a mean of 0 and a variance of 1."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: object = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = integers(normalized_shape, "a size given to LayerNorm")
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._make_parameters(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Gives the last axes a mean square of 1."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: object = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = integers(normalized_shape, "a size given to RMSNorm")
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._make_parameters(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Normalises each sample's groups of channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: object = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_groups < 1 or num_channels % num_groups:
            raise ShapeError(f"GroupNorm cannot cut {num_channels} channels in {num_groups} groups")
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self._make_parameters((num_channels,), affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _ChannelNorm(_Norm):
    _ranks: ClassVar[tuple[int, ...]]
    _optional_state = ("num_batches_tracked",)  # Files of older PyTorch models lack it.
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: object = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._make_parameters((num_features,), affine, bias, device, dtype)
        for name, start in (
            ("running_mean", zeros(num_features, dtype, device=device)),
            ("running_var", ones(num_features, dtype, device=device)),
            ("num_batches_tracked", zeros((), dtypes.int64, device=device)),
        ):
            self.register_buffer(name, start if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the running mean and variance, and the count of batches."""
        starts = ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0))
        for buffer, value in starts:
            if buffer is not None:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        """Return to the initial state."""
        super().reset_parameters()
        self.reset_running_stats()

    def _checked(self, input: Tensor) -> Tensor:
        input = as_tensor(input)
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(f"{type(self).__name__} needs {ranks} axes, not {input.shape}")
        return input


class _BatchNorm(_ChannelNorm):
    def forward(self, input: Tensor) -> Tensor:
        input, mean, variance = self._checked(input), self.running_mean, self.running_var
        if self.training and not self.track_running_stats:
            mean = variance = None
        count = self.num_batches_tracked if self.training and mean is not None else None
        momentum: float | Tensor = self.momentum or 0.0
        if self.momentum is None and count is not None and mean is not None:
            momentum = 1 / (count + 1).astype(wide(mean).dtype)
        measures = self.training or mean is None
        output = F.batch_norm(
            input, mean, variance, self.weight, self.bias, measures, momentum, self.eps
        )
        if count is not None:
            count += 1
        return output


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: object = None,
        *,
        bias: bool = True,
    ) -> None:
        options = (eps, momentum, affine, track_running_stats, device, dtype)
        super().__init__(num_features, *options, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        input = self._checked(input)
        batch = input[None] if input.ndim == self._ranks[0] else input
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        measures = self.training or not self.track_running_stats
        output = F.instance_norm(batch, *state, measures, self.momentum or 0.0, self.eps)
        return output.reshape(input.shape)


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of `(N, C)` or `(N, C, L)`. After `eval()`, by running statistics."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of `(N, C, H, W)`. After `eval()`, by running statistics."""

    _ranks = (4,)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of `(N, C, L)` or `(C, L)`."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of `(N, C, H, W)` or `(C, H, W)`."""

    _ranks = (3, 4)
