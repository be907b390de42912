"""The interface of `onnx.backend`: the public spelling of `uop_onnx.backend`."""

from uop.catalog import ONNX as _ONNX

_ONNX.require("uop.onnx")

from uop_onnx.backend import *  # noqa: E402, F403
from uop_onnx.backend import __all__ as __all__  # noqa: E402, PLC0414
