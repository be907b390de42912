"""DequantizePacked, for the GGUF formats whose blocks hold 32 elements and a single scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop_onnx.registry import operator
from uop_onnx.values import dtype_of

Format = Literal[
    "gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q8_1", "gguf:iq4_nl",
    "gguf:mxfp4",
]  # fmt: skip

_BLOCK = 32
_UNEVEN_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _half(blocks: Tensor, at: int) -> Tensor:
    low, high = (blocks[:, n : n + 1].astype(uop.uint16) for n in (at, at + 1))
    return uop.bitcast(low | high << 8, uop.float16).astype(uop.float32)


def _nibbles(blocks: Tensor) -> Tensor:
    """The last 16 bytes: all their low halves, and then all their high ones."""
    packed = blocks[:, -16:].astype(uop.int32)
    return uop.concat([packed & 15, packed >> 4], 1)


def _five_bits(blocks: Tensor) -> Tensor:
    """Each element's fifth bit is in the four bytes before the nibbles."""
    shifts = uop.arange(8, dtype=uop.int32, device=blocks.device)
    fifths = blocks[:, -20:-16, None].astype(uop.int32) >> shifts & 1
    return _nibbles(blocks) | fifths.reshape(len(blocks), _BLOCK) << 4


def _bytes(blocks: Tensor) -> Tensor:
    return uop.bitcast(blocks[:, -_BLOCK:], uop.int8)


def _levels(blocks: Tensor, levels: tuple[int, ...]) -> Tensor:
    return uop.asarray(levels, dtype=uop.float32, device=blocks.device)[_nibbles(blocks)]


def _halved_power(blocks: Tensor) -> Tensor:
    """2 to the first byte less 128. The two least are subnormal."""
    exponent = blocks[:, :1].astype(uop.int32)
    bits = uop.where(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23)
    return uop.bitcast(bits, uop.float32)


# The bytes in a block, and its elements.
_FORMATS: dict[Format, tuple[int, Callable[[Tensor], Tensor]]] = {
    "gguf:q4_0": (18, lambda b: _half(b, 0) * (_nibbles(b) - 8)),
    "gguf:q4_1": (20, lambda b: _half(b, 0) * _nibbles(b) + _half(b, 2)),
    "gguf:q5_0": (22, lambda b: _half(b, 0) * (_five_bits(b) - 16)),
    "gguf:q5_1": (24, lambda b: _half(b, 0) * _five_bits(b) + _half(b, 2)),
    "gguf:q8_0": (34, lambda b: _half(b, 0) * _bytes(b)),
    "gguf:q8_1": (36, lambda b: _half(b, 0) * _bytes(b)),
    "gguf:iq4_nl": (18, lambda b: _half(b, 0) * _levels(b, _UNEVEN_LEVELS)),
    "gguf:mxfp4": (17, lambda b: _halved_power(b) * _levels(b, _DOUBLED_FLOAT4)),
}


@operator("DequantizePacked")
def dequantize_packed(
    x: Tensor, *, format: Format, shape: list[int], output_dtype: int = 1
) -> Tensor:
    width, decode = _FORMATS[format]
    count = math.prod(shape) // _BLOCK
    if not shape or shape[-1] % _BLOCK or x.shape != (count * width,):
        raise ShapeError(
            f"{format} has {width} bytes for each {_BLOCK} elements of a row, so bytes of shape "
            f"{x.shape} cannot give the shape {shape}"
        )
    return decode(x.reshape(count, width)).reshape(shape).astype(dtype_of(output_dtype))
