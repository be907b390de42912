"""The public spelling of `uop_tensor.nn.clipping`."""

from uop.catalog import TENSOR as _TENSOR

_TENSOR.require("uop.nn.utils")

from uop_tensor.nn.clipping import *  # noqa: E402, F403
from uop_tensor.nn.clipping import __all__ as __all__  # noqa: E402, PLC0414
