"""The arguments that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence

from uop.errors import DTypeError, ShapeError
from uop_tensor.graphs.windows import Slide
from uop_tensor.shapes import integers
from uop_tensor.tensor import Tensor

Sizes = int | Sequence[int]


def per_axis(value: Sizes, rank: int, what: str, least: int) -> tuple[int, ...]:
    """One number for each sliding axis."""
    given = tuple(map(int, integers(value, what)))
    if len(given) not in (1, rank) or min(given) < least:
        raise ValueError(f"{what} takes one integer or {rank}, each at least {least}, not {value}")
    return given * (rank // len(given))


def batched(x: Tensor, rank: int, name: str) -> Tensor:
    """`x` as `(batch, channels, *sizes)`."""
    if x.ndim not in (rank + 1, rank + 2):
        sizes = "length" if rank == 1 else "height, width"
        raise ShapeError(
            f"{name} needs an input of (batch, channels, {sizes}) or (channels, {sizes}), "
            f"not one of shape {x.shape}"
        )
    if not x.dtype.is_float:
        raise DTypeError(f"{name} needs floats, not {x.dtype}. Convert with .astype(uop.float32).")
    return x if x.ndim == rank + 2 else x[None]


def counted(slide: Slide, after: int, name: str, ceil_mode: bool = False) -> Slide:
    """The slide with as many windows as fit, given the padding at its end."""
    room = slide.before + slide.size + after - slide.span
    windows = (room + (slide.stride - 1 if ceil_mode else 0)) // slide.stride + 1
    if ceil_mode and (windows - 1) * slide.stride >= slide.before + slide.size:
        windows -= 1  # No window starts in the padding.
    if windows < 1 or slide.size < 1:
        raise ShapeError(
            f"{name} cannot fit a window of {slide.span} in an axis of {slide.size}, "
            f"padded by {slide.before} and {after}"
        )
    return slide._replace(windows=windows)


def fixed(x: Tensor, first: int) -> Tensor:
    """`x` with constant sizes from the axis `first` on. Under `jit`, other sizes trace again."""
    if all(isinstance(size, int) for size in x._dims[first:]):
        return x
    return x.reshape(*x.shape[:first], *map(int, x.shape[first:]))
