"""The public spelling of `uop_tensor.nn.init`."""

from uop.catalog import TENSOR as _TENSOR

_TENSOR.require("uop.nn.init")

from uop_tensor.nn.init import *  # noqa: E402, F403
from uop_tensor.nn.init import __all__ as __all__  # noqa: E402, PLC0414
