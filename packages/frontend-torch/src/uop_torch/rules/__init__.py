"""How each ATen op is written in uop's IR. Importing a module adds its rules to the table."""

from uop_torch.rules import (  # noqa: F401
    activations,
    attention,
    bags,
    convolution,
    creation,
    indexing,
    movement,
    normalization,
    padding,
    pointwise,
    pooling,
    products,
    random,
    reductions,
)
from uop_torch.rules.table import RULES

__all__ = ["RULES"]
