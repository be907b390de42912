"""Layers as functions, with PyTorch's names, arguments and layouts, in plain tensor code.

Half precision is computed in float32 and rounded once.
"""

from uop_tensor.nn.functional.activations import gelu, sigmoid, softmax
from uop_tensor.nn.functional.attention import scaled_dot_product_attention
from uop_tensor.nn.functional.dense import embedding, linear
from uop_tensor.nn.functional.normalization import layer_norm

__all__ = [
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "scaled_dot_product_attention",
    "sigmoid",
    "softmax",
]
