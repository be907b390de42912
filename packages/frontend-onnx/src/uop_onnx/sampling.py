"""Reading images between their pixels, for the operators that resize, warp and crop them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import uop
from uop import Tensor, dtypes
from uop_tensor.nn.functional.resizing import cubic

NOWHERE = -1
"""The place of a zero. A weight of zero would not do, since an edge may hold an infinity."""
_FAR = 2.0**30
"""Beyond any image. Coordinates are kept within it, so that neighbours' indices do not wrap."""


class Taps(NamedTuple):
    """The neighbours of some coordinates, along a new last axis."""

    places: Tensor
    weights: Tensor


def taps_around(at: Tensor, mode: str) -> Taps:
    """For the mode "nearest", "linear" or "cubic". Places may lie outside the image."""
    at = uop.clip(at, -_FAR, _FAR)[..., None]
    if mode == "nearest":
        return Taps(uop.round(at).astype(dtypes.int64), uop.ones_like(at))
    first = uop.floor(at).detach()
    if mode == "cubic":
        steps = uop.arange(-1, 3, device=at.device)
        weights = cubic(-0.75)(at - first - steps)
    else:
        steps = uop.arange(2, device=at.device)
        weights = uop.where(steps == 0, 1 - (at - first), at - first)
    return Taps(first.astype(dtypes.int64) + steps, weights)


def bordered(taps: Taps, size: int) -> Taps:
    """With the nearest pixel for each place outside."""
    return Taps(uop.clip(taps.places, 0, size - 1), taps.weights)


def zeroed(taps: Taps, size: int) -> Taps:
    """With zeros for the places outside."""
    is_inside = (taps.places >= 0) & (taps.places < size)
    return Taps(uop.where(is_inside, taps.places, NOWHERE), taps.weights)


def reflected(taps: Taps, size: int, about_centres: bool) -> Taps:
    """In a mirror at the image's edge, or through the middle of its outermost pixels."""
    period = max(2 * size - 2, 1) if about_centres else 2 * size
    places = taps.places % period
    mirrored = period - places - (0 if about_centres else 1)
    return bordered(Taps(uop.minimum(places, mirrored), taps.weights), size)


def weighted(x: Tensor, images: Tensor, axes: Sequence[Taps]) -> Tensor:
    """`(*points, channels, taps…)`: each neighbour in the images `x`, times its weight.

    `images` says which of the batch each point lies in.
    """

    def spread(values: Tensor, axis: int) -> Tensor:
        own = [values.shape[-1] if other == axis else 1 for other in range(len(axes))]
        return values.reshape(*values.shape[:-1], 1, *own)

    ones = (1,) * len(axes)
    channels = uop.arange(x.shape[1], device=x.device).reshape(x.shape[1], *ones)
    places = [spread(taps.places, axis) for axis, taps in enumerate(axes)]
    weights = reduce(uop.multiply, (spread(taps.weights, axis) for axis, taps in enumerate(axes)))
    exists = reduce(uop.logical_and, (place != NOWHERE for place in places))
    inside = [uop.clip(place, 0, size - 1) for place, size in zip(places, x.shape[2:], strict=True)]
    found = x[(images.reshape(*images.shape, 1, *ones), channels, *inside)]
    return uop.where(exists, found * weights, uop.zeros_like(weights))


def sampled(x: Tensor, axes: Sequence[Taps]) -> Tensor:
    """`(batch, *points, channels)`, where the taps of each axis are `(batch, *points, taps)`."""
    images = uop.arange(x.shape[0], device=x.device)
    images = images.reshape(x.shape[0], *(1,) * (axes[0].places.ndim - 2))
    return weighted(x, images, axes).sum(tuple(range(-len(axes), 0)))
