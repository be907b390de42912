"""The public spelling of `uop_tensor.optim.lr_scheduler`."""

from uop.catalog import TENSOR as _TENSOR

_TENSOR.require("uop.optim")

from uop_tensor.optim.lr_scheduler import *  # noqa: E402, F403
from uop_tensor.optim.lr_scheduler import __all__ as __all__  # noqa: E402, PLC0414
