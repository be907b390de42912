"""Padding of the last axes. Borders are slices of the input, so no gradient needs a scatter."""

from __future__ import annotations

from collections.abc import Sequence

from uop.errors import ShapeError
from uop_tensor import manipulation
from uop_tensor.manipulation import broadcast_to, concat, flip
from uop_tensor.nn.functional.arguments import require_choice
from uop_tensor.shapes import integers
from uop_tensor.tensor import Tensor, as_tensor

MODES = ("constant", "reflect", "replicate", "circular")


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """`pad` is `(before, after)` for the last axis, then for the one before. Negative crops."""
    x, widths = as_tensor(input), integers(pad, "a width of pad")
    require_choice(mode, MODES, "the mode of pad")
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ShapeError(f"pad needs two widths for each of some axes of {x.shape}, not {widths}")
    if value and mode != "constant":
        raise ValueError(f'pad takes a value only with mode="constant", not with {mode!r}')
    fill = 0 if value is None else value
    for number, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = x.ndim - 1 - number
        if x.shape[axis] + min(before, 0) + min(after, 0) < 0:
            raise ShapeError(f"pad cannot crop {widths} from the shape {as_tensor(input).shape}")
        if mode == "circular":  # What is cropped does not come round, though it is reflected.
            x = _extended(_cropped(x, axis, before, after), axis, before, after, mode, 0)
        else:
            x = _cropped(_extended(x, axis, before, after, mode, fill), axis, before, after)
    return x.copy()


def _part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return x[*(slice(None),) * axis, start:stop]


def _cropped(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return _part(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))


def _extended(x: Tensor, axis: int, before: int, after: int, mode: str, value: float) -> Tensor:
    before, after, size = max(before, 0), max(after, 0), x.shape[axis]
    if before == after == 0:
        return x
    if mode == "constant":
        widths = [(before, after) if other == axis else (0, 0) for other in range(x.ndim)]
        return manipulation.pad(x, widths, constant_values=value)
    widest = max(before, after)
    needed = {"reflect": widest + 1, "circular": widest, "replicate": 1}[mode]
    if size < needed:
        raise ShapeError(
            f"{mode} padding by {widest} needs {needed} elements along axis {axis} of {x.shape}"
        )
    if mode == "reflect":
        left = flip(_part(x, axis, 1, before + 1), axis)
        right = flip(_part(x, axis, size - 1 - after, size - 1), axis)
    elif mode == "circular":
        left, right = _part(x, axis, size - before, size), _part(x, axis, 0, after)
    else:
        outer, inner = x.shape[:axis], x.shape[axis + 1 :]
        left = broadcast_to(_part(x, axis, 0, 1), (*outer, before, *inner))
        right = broadcast_to(_part(x, axis, size - 1, size), (*outer, after, *inner))
    return concat([left, x, right], axis)
