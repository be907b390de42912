"""Optimisers: the public spelling of `uop_tensor.optim`."""

from uop.optim import lr_scheduler  # First, since it says what to install.
from uop_tensor.optim import SGD, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
