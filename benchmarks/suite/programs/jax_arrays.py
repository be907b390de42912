"""The array programs in JAX. Its convolutions are given the channels last, as its users do."""

import jax
import jax.numpy as jnp
import jax.scipy.special

from suite.programs.common import price_of_call

softmax, sort, argsort, transpose = jax.nn.softmax, jnp.sort, jnp.argsort, jnp.transpose

LAYOUTS = {"convolution": ((0, 2, 3, 1), (2, 3, 1, 0), (0, 2, 3, 1))}
"""The order of the axes of a program's inputs, and last of its result. Arranging is not timed."""


def gelu(x):
    return jax.nn.gelu(x, approximate=False)


def gate(x, y):
    return jax.nn.silu(x) * y


def black_scholes(price, strike, years):
    return price_of_call(price, strike, years, jnp.log, jnp.exp, jax.scipy.special.erf)


def middle_variance(x):
    return x.var(1)


def layer_norm(x, weight, bias):
    return jax.nn.standardize(x, epsilon=1e-5) * weight + bias


def channels_last(x):
    return x.transpose(0, 2, 3, 1)


def scatter(values, places):
    return jnp.zeros_like(values).at[places].set(values)


def pairwise_distances(x, y):
    return jnp.sqrt(((x[:, None] - y) ** 2).sum(2))


def top_ten(x):
    return tuple(jax.lax.top_k(x, 10))


def convolution(x, weight, *, stride, padding, groups):
    return jax.lax.conv_general_dilated(
        x,
        weight,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


def attention(q, k, v):
    return jax.nn.softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v


def linear_gelu(x, weight, bias):
    return gelu(x @ weight.T + bias)


def segment_sums(segments, values, *, shape):
    return jax.ops.segment_sum(values, segments, shape[0])


def distance(x, y):
    return jnp.linalg.norm(x - y)
