"""The array programs in uop."""

import uop
import uop.nn.functional as F
from suite.programs.common import price_of_call

gelu, sort, argsort, convolution = F.gelu, uop.sort, uop.argsort, F.conv2d


def gate(x, y):
    return F.silu(x) * y


def black_scholes(price, strike, years):
    return price_of_call(price, strike, years, uop.log, uop.exp, uop.erf)


def middle_variance(x):
    return x.var(axis=1)


def softmax(x):
    return F.softmax(x, -1)


def layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def transpose(x):
    return x.T.copy()


def channels_last(x):
    return uop.permute_dims(x, (0, 2, 3, 1)).copy()


def scatter(values, places):
    result = uop.zeros_like(values)
    result[places] = values
    return result


def pairwise_distances(x, y):
    return uop.sqrt(((x[:, None] - y) ** 2).sum(axis=2))


def top_ten(x):
    return tuple(uop.topk(x, 10))


def attention(q, k, v):
    return F.softmax(q @ k.mT / q.shape[-1] ** 0.5, -1) @ v


def linear_gelu(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias))
