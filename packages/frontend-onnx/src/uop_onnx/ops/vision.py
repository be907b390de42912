"""Warping images, and cropping and choosing the boxes of a detector."""

from __future__ import annotations

import math
from typing import Literal

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop_onnx import sampling
from uop_onnx.registry import Call, operator
from uop_onnx.sampling import Taps
from uop_onnx.scalars import scalar
from uop_onnx.values import read
from uop_tensor.nn.functional.precision import rounded, wide


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    rank = x.ndim - 2
    if rank < 1 or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ShapeError(f"a grid of shape {grid.shape} does not fit an input of {x.shape}")
    axes = []
    for axis, size in enumerate(x.shape[2:]):
        at = wide(grid)[..., rank - 1 - axis] + 1
        at = at / 2 * (size - 1) if align_corners else (at * size - 1) / 2
        taps = sampling.taps_around(at, mode.removeprefix("bi"))
        if padding_mode == "reflection":
            axes.append(sampling.reflected(taps, size, about_centres=bool(align_corners)))
        elif padding_mode == "border":
            axes.append(sampling.bordered(taps, size))
        else:
            axes.append(sampling.zeroed(taps, size))
    if mode == "nearest" and not x.dtype.is_float:  # Floats would lose large integers' last digits.
        axes = [Taps(taps.places, taps.weights.astype(x.dtype)) for taps in axes]
    return uop.moveaxis(sampling.sampled(x, axes), -1, 1).astype(x.dtype, copy=False)


@operator("AffineGrid", known=["size"])
def affine_grid(theta: Tensor, size: list[int], *, align_corners: int = 0) -> Tensor:
    rank = len(size) - 2
    if theta.shape != (size[0], rank, rank + 1):
        raise ShapeError(f"a theta of shape {theta.shape} does not fit the size {size}")
    columns = wide(theta).reshape(size[0], *(1,) * rank, rank, rank + 1)
    grid = columns[..., rank]
    for column, length in enumerate(reversed(size[2:])):
        at = (2 * uop.arange(length, device=theta.device) + 1 - length).astype(columns.dtype)
        at = at / (max(length - 1, 1) if align_corners else length)
        grid = grid + at.reshape(length, *(1,) * (column + 1)) * columns[..., column]
    return rounded(grid, theta)


def _bin_samples(
    start: Tensor, extent: Tensor, bins: int, size: int, sampling_ratio: int
) -> tuple[Taps, Tensor]:
    """The neighbours of `(boxes, bins, samples)` along an axis, and which of the samples count."""
    start, width = start[:, None, None], extent[:, None, None] / bins
    counts = uop.full_like(width, sampling_ratio) if sampling_ratio > 0 else uop.ceil(width)
    most = sampling_ratio if sampling_ratio > 0 else int(read(counts).max(initial=1))
    sample = uop.arange(most, device=start.device)
    at = start + uop.arange(bins, device=start.device)[:, None] * width
    at = at + (sample + 0.5) * width / uop.maximum(counts, 1)
    taps = sampling.bordered(sampling.taps_around(uop.clip(at, 0, size - 1), "linear"), size)
    is_near = (at >= -1) & (at <= size)
    places = uop.where(is_near[..., None], taps.places, sampling.NOWHERE)
    return Taps(places, taps.weights), sample < counts


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    call: Call,
) -> Tensor:
    """With a `sampling_ratio` of 0, the largest box decides a shape."""
    if x.ndim != 4 or batch_indices.ndim != 1 or rois.shape != (batch_indices.size, 4):
        raise ShapeError(
            "it needs images (N, C, H, W), boxes (R, 4) and indices (R,), "
            f"not {x.shape}, {rois.shape} and {batch_indices.shape}"
        )
    is_shifted = call.version >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = wide(rois) * spatial_scale - 0.5 * is_shifted
    starts, extents = corners[:, :2], corners[:, 2:] - corners[:, :2]
    extents = extents if is_shifted else uop.maximum(extents, 1)
    (rows, row_counts), (columns, column_counts) = (
        _bin_samples(starts[:, axis], extents[:, axis], bins, x.shape[3 - axis], sampling_ratio)
        for axis, bins in ((1, output_height), (0, output_width))
    )
    # The axes are (box, row, its sample, column, its sample, channel, neighbour, neighbour).
    axes = [
        Taps(*(t[:, :, :, None, None] for t in rows)),
        Taps(*(t[:, None, None] for t in columns)),
    ]
    terms = sampling.weighted(wide(x), batch_indices.reshape(rois.shape[0], 1, 1, 1, 1), axes)
    counts = (row_counts[..., None, None] & column_counts[:, None, None])[..., None]
    number = counts.sum((2, 4))
    if mode == "avg":
        y = uop.where(counts[..., None, None], terms, 0).sum((2, 4, 6, 7)) / uop.maximum(number, 1)
    else:
        y = uop.where(counts[..., None, None], terms, -math.inf).max((2, 4, 6, 7))
        y = uop.where(number > 0, y, 0)
    return rounded(uop.moveaxis(y, -1, 1), x)


def _bin_members(first: Tensor, last: Tensor, bins: int, size: int) -> Tensor:
    """Whether each pixel is in each bin of each box: `(boxes, bins, size)`."""
    width = (uop.maximum(last - first + 1, 1) / bins)[:, None, None]
    number = uop.arange(bins, device=first.device)[:, None]
    at = uop.arange(size, device=first.device) - first[:, None, None]
    return (at >= uop.floor(number * width)) & (at < uop.ceil((number + 1) * width))


@operator("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float = 1.0
) -> Tensor:
    if x.ndim != 4 or rois.shape[1:] != (5,) or len(pooled_shape) != 2:
        raise ShapeError(
            "it needs images (N, C, H, W), boxes (R, 5) and two pooled sizes, "
            f"not {x.shape}, {rois.shape} and {pooled_shape}"
        )
    corners = wide(rois.detach()[:, 1:]) * spatial_scale
    left, top, right, bottom = uop.trunc(corners + uop.copysign(0.5, corners)).T
    rows = _bin_members(top, bottom, pooled_shape[0], x.shape[2])[:, None, :, None]
    columns = _bin_members(left, right, pooled_shape[1], x.shape[3])[:, None, None]
    images = x[rois[:, 0].astype(uop.int64)]
    y = uop.where(columns, images[:, :, :, None], -math.inf).max(-1)
    y = uop.where(rows, y.mT[:, :, None], -math.inf).max(-1)
    return uop.where(rows.any(-1) & columns.any(-1), y, 0)


def _overlaps(low: Tensor, high: Tensor, best: Tensor, threshold: Tensor | float) -> Tensor:
    """Whether each box of `(batch, 1, boxes, 2)` covers too much of the best of each class."""
    best_low, best_high = (uop.take_along_axis(end, best[..., None], 2) for end in (low, high))
    sides = uop.maximum(uop.minimum(high, best_high) - uop.maximum(low, best_low), 0)
    common, own, other = (
        box[..., 0] * box[..., 1] for box in (sides, high - low, best_high - best_low)
    )
    return (common > 0) & (common / (own + other - common) > threshold)


@operator("NonMaxSuppression", known=["most"])
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: int | list[int] | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Each round takes the best remaining box of every class, until none remains."""
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ShapeError(
            "it needs boxes (batch, boxes, 4) and scores (batch, classes, boxes), "
            f"not {boxes.shape} and {scores.shape}"
        )
    first, second = boxes.detach()[:, None, :, :2], boxes.detach()[:, None, :, 2:]
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = uop.minimum(first, second), uop.maximum(first, second)
    remains = uop.ones_like(scores, uop.bool)
    if score_threshold is not None and score_threshold.size:
        remains = scores > score_threshold.reshape(())
    threshold = iou_threshold.reshape(()) if iou_threshold is not None and iou_threshold.size else 0
    numbers = uop.arange(scores.shape[2], device=scores.device)
    scores = uop.maximum(scores, uop.finfo(scores.dtype).min)  # Above those that are gone.
    limit = scalar(most or 0)
    rounds = uop.full_like(scores, -1, uop.int64)
    turn = uop.zeros((), uop.int64, device=scores.device)
    taken = 0
    while taken < limit and read(remains.any()):
        best = uop.where(remains, scores, -math.inf).argmax(2, keepdims=True)
        is_best = remains & (numbers == best)
        rounds, turn, taken = uop.where(is_best, turn, rounds), turn + 1, taken + 1
        remains = remains & ~is_best & ~_overlaps(low, high, best, threshold)
        uop.realize(remains, rounds, turn)
    batch, label, box = uop.nonzero(rounds >= 0)
    order = uop.argsort((batch * scores.shape[1] + label) * taken + rounds[batch, label, box])
    return uop.stack([batch, label, box], 1)[order]
