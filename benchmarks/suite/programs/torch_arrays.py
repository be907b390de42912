"""The array programs in PyTorch, with its fused ops. `torch.compile` is given the same ones."""

import torch
import torch.nn.functional as F

from suite.programs.common import price_of_call


def gelu(x):
    return F.gelu(x)


def gate(x, y):
    return F.silu(x) * y


def scaled_add(x, y):
    return torch.add(y, x, alpha=2.5)


def black_scholes(price, strike, years):
    return price_of_call(price, strike, years, torch.log, torch.exp, torch.erf)


def middle_variance(x):
    return x.var(1, correction=0)


def softmax(x):
    return x.softmax(-1)


def layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def transpose(x):
    return x.T.contiguous()


def channels_last(x):
    return x.permute(0, 2, 3, 1).contiguous()


def gather(table, rows):
    return F.embedding(rows, table)


def scatter(values, places):
    return torch.zeros_like(values).index_put_((places,), values)


def pairwise_distances(x, y):
    return torch.cdist(x, y)


def sort(x):
    return x.sort().values


def argsort(x):
    return x.argsort()


def top_ten(x):
    return tuple(x.topk(10))


def convolution(x, weight, *, stride, padding, groups):
    return F.conv2d(x, weight, stride=stride, padding=padding, groups=groups)


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v)


def linear_gelu(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias))


def histogram(values, *, shape):
    return torch.histc(values, shape[0], 0, 1)


def segment_sums(segments, values, *, shape):
    return torch.zeros(shape).index_add_(0, segments, values)


def distance(x, y):
    return torch.dist(x, y)
