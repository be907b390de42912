"""The attributes that place the windows of convolution and pooling, as uop's slides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from uop.errors import ShapeError
from uop_tensor.graphs.windows import Slide
from uop_tensor.nn.functional.sliding import counted

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints = list[int] | None


def per_axis(given: Sequence[int] | None, count: int, name: str, least: int) -> Sequence[int]:
    """An attribute of `count` numbers, whose default is the least that it may hold."""
    if not given:
        return [least] * count
    if len(given) != count or min(given) < least:
        raise ShapeError(f"{name} needs {count} numbers, each at least {least}, not {list(given)}")
    return given


class Placement(NamedTuple):
    """The attributes of a node, as it gives them."""

    strides: Ints = None
    dilations: Ints = None
    pads: Ints = None
    auto_pad: AutoPad = "NOTSET"

    def unpadded(self, sizes: Sequence[int], taps: Sequence[int]) -> list[Slide]:
        rank = len(sizes)
        if not rank:
            raise ShapeError(
                "the input needs the axes (batch, channels, sizes...), and has no sizes"
            )
        parts = zip(
            sizes,
            per_axis(taps, rank, "the kernel's shape", 1),
            per_axis(self.strides, rank, "strides", 1),
            per_axis(self.dilations, rank, "dilations", 1),
            strict=True,
        )
        return [Slide(int(size), int(count), step, gap) for size, count, step, gap in parts]

    def in_front(self, total: int) -> int:
        """How much of an automatic padding comes first."""
        return total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2

    def padding(self, slides: Sequence[Slide]) -> list[tuple[int, int]]:
        """Before and after each axis."""
        rank = len(slides)
        if not self.auto_pad.startswith("SAME"):
            given = None if self.auto_pad == "VALID" else self.pads
            pads = per_axis(given, 2 * rank, "pads", 0)
            return list(zip(pads[:rank], pads[rank:], strict=True))
        totals = [max((s.size - 1) // s.stride * s.stride + s.span - s.size, 0) for s in slides]
        return [(self.in_front(total), total - self.in_front(total)) for total in totals]

    def slides(self, sizes: Sequence[int], taps: Sequence[int], ceil_mode: int = 0) -> list[Slide]:
        slides = self.unpadded(sizes, taps)
        rounds_up = bool(ceil_mode) and self.auto_pad == "NOTSET"
        return [
            counted(slide._replace(before=before), after, "the operator", rounds_up)
            for slide, (before, after) in zip(slides, self.padding(slides), strict=True)
        ]


PLACED = {"placement": Placement}
"""The `groups` of an operator that has all these attributes."""
