"""The ops that PyTorch rewrites in terms of others as it traces. None of them has a rule here."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from uop_torch.rules import RULES

_BEYOND_CORE = """
    _euclidean_dist _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    col2im dist grid_sampler_2d hardtanh_backward im2col lerp linalg_vector_norm log_sigmoid_forward
    native_group_norm native_group_norm_backward upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest2d_backward
    upsample_nearest3d upsample_trilinear3d
"""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those that lead to Core ATen, and those of the core ops that only rearrange simpler ones."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _BEYOND_CORE.split()])
    table = _core_aten_decompositions_post_autograd() | more
    return {op: function for op, function in table.items() if op not in RULES}
