"""Layers as functions, with PyTorch's names, arguments and layouts, in plain tensor code.

Half precision is computed in float32 and rounded once.
"""

from uop_tensor.nn.functional.activations import gelu, sigmoid, softmax
from uop_tensor.nn.functional.attention import scaled_dot_product_attention
from uop_tensor.nn.functional.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from uop_tensor.nn.functional.dense import embedding, linear
from uop_tensor.nn.functional.normalization import layer_norm
from uop_tensor.nn.functional.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "max_pool1d",
    "max_pool2d",
    "scaled_dot_product_attention",
    "sigmoid",
    "softmax",
]
