"""Convolutions and their transposes, in one and two dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from uop.errors import ShapeError
from uop_tensor.nn import functional as F
from uop_tensor.nn.functional.arguments import require_choice
from uop_tensor.nn.functional.sliding import Sizes, per_axis
from uop_tensor.nn.layers.layer import Layer, new_parameter, reset_affine_map
from uop_tensor.tensor import Tensor


class _Filters(Layer):
    _rank: ClassVar[int]

    def _sizes(self, value: Sizes, what: str, least: int) -> tuple[int, ...]:
        return per_axis(value, self._rank, f"{type(self).__name__}'s {what}", least)

    def _slide(self, kernel_size: Sizes, stride: Sizes, dilation: Sizes) -> None:
        self.kernel_size = self._sizes(kernel_size, "kernel_size", 1)
        self.stride = self._sizes(stride, "stride", 1)
        self.dilation = self._sizes(dilation, "dilation", 1)

    def _connect(self, in_channels: int, out_channels: int, groups: int) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(
                f"{type(self).__name__} cannot cut {in_channels} and {out_channels} channels into "
                f"{groups} groups"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups

    def _make_parameters(
        self, rows: int, columns: int, bias: bool, device: str | None, dtype: object
    ) -> None:
        shape = (rows, columns // self.groups, *self.kernel_size)
        self.weight = new_parameter(shape, device, dtype)
        self.bias = new_parameter(self.out_channels, device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters again."""
        reset_affine_map(self.weight, self.bias)

    def _reach(self, axis: int) -> int:
        """How far a window's last element lies from its first."""
        return self.dilation[axis] * (self.kernel_size[axis] - 1)


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: object = None,
    ) -> None:
        super().__init__()
        self._connect(in_channels, out_channels, groups)
        self._slide(kernel_size, stride, dilation)
        require_choice(padding_mode, ("zeros", "reflect", "replicate", "circular"), "padding_mode")
        if isinstance(padding, str):
            require_choice(padding, ("same", "valid"), "a padding that is no number")
            if padding == "same" and max(self.stride) > 1:
                raise ValueError(f'padding="same" needs a stride of 1, not {stride}')
        self.padding = padding if isinstance(padding, str) else self._sizes(padding, "padding", 0)
        self.padding_mode = padding_mode
        self._make_parameters(out_channels, in_channels, bias, device, dtype)

    def _widths(self, axis: int) -> tuple[int, int]:
        if not isinstance(self.padding, str):
            return self.padding[axis], self.padding[axis]
        total = self._reach(axis) if self.padding == "same" else 0
        return total // 2, total - total // 2

    def forward(self, input: Tensor) -> Tensor:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            widths = [width for axis in range(self._rank)[::-1] for width in self._widths(axis)]
            input, padding = F.pad(input, widths, self.padding_mode), 0
        convolve = F.conv1d if self._rank == 1 else F.conv2d
        return convolve(
            input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: object = None,
    ) -> None:
        super().__init__()
        self._connect(in_channels, out_channels, groups)
        self._slide(kernel_size, stride, dilation)
        require_choice(padding_mode, ("zeros",), "a transposed convolution's padding_mode")
        self.padding, self.padding_mode = self._sizes(padding, "padding", 0), padding_mode
        self.output_padding = self._sizes(output_padding, "output_padding", 0)
        self._make_parameters(in_channels, out_channels, bias, device, dtype)

    def _padding_to(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        least = [
            (size - 1) * self.stride[axis] - 2 * self.padding[axis] + self._reach(axis) + 1
            for axis, size in enumerate(input.shape[-self._rank :])
        ]
        if len(output_size) in (self._rank, input.ndim):
            extra = [a - b for a, b in zip(output_size[-self._rank :], least, strict=True)]
            if all(0 <= more < step for more, step in zip(extra, self.stride, strict=True)):
                return extra
        most = [size + step - 1 for size, step in zip(least, self.stride, strict=True)]
        raise ShapeError(
            f"an input of shape {input.shape} gives sizes from {least} to {most}, "
            f"not the output_size {list(output_size)}"
        )

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_to(input, output_size)
        spread = F.conv_transpose1d if self._rank == 1 else F.conv_transpose2d
        options = (self.stride, self.padding, extra, self.groups, self.dilation)
        return spread(input, self.weight, self.bias, *options)


class Conv1d(_Conv):
    """A convolution of `(N, C, L)` or `(C, L)`."""

    _rank = 1


class Conv2d(_Conv):
    """A convolution of `(N, C, H, W)` or `(C, H, W)`."""

    _rank = 2


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`, whose stride enlarges."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, whose stride enlarges."""

    _rank = 2
