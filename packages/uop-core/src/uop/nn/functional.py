"""The public spelling of `uop_tensor.nn.functional`."""

from uop.catalog import TENSOR as _TENSOR

_TENSOR.require("uop.nn.functional")

from uop_tensor.nn.functional import *  # noqa: E402, F403
from uop_tensor.nn.functional import __all__ as __all__  # noqa: E402, PLC0414
