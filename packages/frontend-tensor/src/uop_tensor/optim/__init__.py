"""Optimisers, with PyTorch's names, arguments and state."""

from uop_tensor.optim.adam import Adam, AdamW
from uop_tensor.optim.optimizer import Optimizer
from uop_tensor.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
