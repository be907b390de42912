"""The array programs in tinygrad."""

from tinygrad import Tensor

from suite.programs.common import price_of_call


def gelu(x):
    return x.gelu(approximate="none")


def gate(x, y):
    return x.silu() * y


def black_scholes(price, strike, years):
    return price_of_call(price, strike, years, Tensor.log, Tensor.exp, Tensor.erf)


def middle_variance(x):
    return x.var(1, correction=0)


def softmax(x):
    return x.softmax(-1)


def layer_norm(x, weight, bias):
    return x.layernorm() * weight + bias


def transpose(x):
    return x.T.contiguous()


def channels_last(x):
    return x.permute(0, 2, 3, 1).contiguous()


def pairwise_distances(x, y):
    return (x[:, None] - y).square().sum(2).sqrt()


def convolution(x, weight, *, stride, padding, groups):
    return x.conv2d(weight, stride=stride, padding=padding, groups=groups)


def attention(q, k, v):
    return q.scaled_dot_product_attention(k, v)


def linear_gelu(x, weight, bias):
    return gelu(x.linear(weight.T, bias))
