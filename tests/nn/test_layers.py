"""Every layer and loss against PyTorch's, on drawn options and shapes: values, gradients, state."""

import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import assume
from hypothesis import strategies as st

import uop
import uop.nn.functional as F
from support.against_torch import compare, examples, for_draws, twins
from uop import nn


class Case(NamedTuple):
    options: dict
    inputs: list
    keywords: dict | None = None


class Drawer:
    def __init__(self, draw, rng):
        self.draw, self.rng = draw, rng

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def one(self, *choices):
        return self.draw(st.sampled_from(choices))

    def flag(self):
        return self.draw(st.booleans())

    def ints(self, count, low, high):
        return tuple(self.int(low, high) for _ in range(count))

    def shape(self, least=1):
        return self.ints(self.int(least, 3), 1, 6)

    def batch(self):
        return self.one((2,), (), (1,), (3,))

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def share(self, *shape):
        return np.array(self.rng.uniform(0.02, 0.98, shape), np.float32)


EDGES = np.float32([-100, -30, -6, -3, -1, 0, 1, 3, 6, 30, 100])


def activation(**choices):
    def case(d, name):
        options = {key: d.one(*values) for key, values in choices.items()}
        return Case(options, [np.concatenate([EDGES, d.normal(d.int(0, 30)) * 3])])

    return case


def along_axis(d, name):
    shape = [size * 2 if name == "GLU" else size for size in d.shape()]
    return Case({"dim": d.int(-len(shape), len(shape) - 1)}, [d.normal(*shape) * d.one(1, 50)])


def prelu(d, name):
    shape = d.shape(2)
    return Case({"num_parameters": d.one(shape[1], 1)}, [d.normal(*shape)])


def linear(d, name):
    options = {"in_features": d.int(1, 20), "out_features": d.int(1, 20), "bias": d.flag()}
    return Case(options, [d.normal(*d.shape(0), options["in_features"])])


def embedding(d, name):
    rows = d.int(1, 6)
    options = {"num_embeddings": rows, "embedding_dim": d.int(1, 9)}
    return Case(
        options | {"padding_idx": d.one(0, -1, None)}, [d.rng.integers(0, rows, d.shape(0))]
    )


def flatten(d, name):
    return Case({"start_dim": d.int(0, 2), "end_dim": d.one(-1, 2)}, [d.normal(*d.ints(4, 1, 3))])


def unflatten(d, name):
    options = {"dim": d.one(1, -2), "unflattened_size": d.one((2, 3), (-1, 2))}
    return Case(options, [d.normal(2, 6, 3)])


def rank_of(name):
    return int(name[-2])


def convolution(d, name):
    rank, groups = rank_of(name), d.int(1, 3)
    options = {
        "in_channels": groups * d.int(1, 3),
        "out_channels": groups * d.int(1, 3),
        "kernel_size": d.ints(rank, 1, 3),
        "stride": d.ints(rank, 1, 2),
        "padding": d.ints(rank, 0, 2),
        "dilation": d.int(1, 2),
        "groups": groups,
        "bias": d.flag(),
    }
    x, keywords = d.normal(*d.batch(), options["in_channels"], *d.ints(rank, 5, 8)), {}
    if "Transpose" in name:
        options["output_padding"] = tuple(d.int(0, step - 1) for step in options["stride"])
        if d.flag():
            sizes = getattr(torch.nn, name)(**options)(torch.tensor(x)).shape[-rank:]
            keywords["output_size"], options["output_padding"] = list(sizes), 0
    else:
        options["padding_mode"] = d.one("zeros", "reflect", "replicate", "circular")
        if d.flag():
            options |= {"padding": d.one("same", "valid"), "stride": 1}
    return Case(options, [x], keywords)


def pooling(d, name):
    rank = rank_of(name)
    if "Adaptive" in name:
        options = {"output_size": d.ints(rank, 1, 5)}
    else:
        options = {"kernel_size": d.ints(rank, 2, 3), "stride": d.one(None, 1, 2)}
        options |= {"padding": d.int(0, 1), "ceil_mode": d.flag()}
        options |= {"dilation": d.int(1, 2)} if "Max" in name else {"count_include_pad": d.flag()}
    options |= {"return_indices": d.flag()} if "Max" in name else {}
    options |= {"divisor_override": d.one(None, 3)} if name == "AvgPool2d" else {}
    return Case(options, [d.normal(*d.batch(), 2, *d.ints(rank, 5, 9))])


def upsample(d, name):
    options = {"scale_factor": d.one(2, 1.5), "mode": d.one("bilinear", "nearest")}
    return Case(options, [d.normal(2, 2, *d.ints(2, 2, 5))])


def padding(d, name):
    return Case({"padding": d.one(1, d.ints(4, 0, 2))}, [d.normal(2, 2, *d.ints(2, 3, 5))])


def last_axes_norm(d, name):
    shape = d.ints(d.int(1, 2), 3, 9)
    options = {"normalized_shape": shape, "elementwise_affine": not d.flag(), "eps": d.one(1e-5, 1)}
    options |= {"bias": not d.flag()} if name == "LayerNorm" else {}
    return Case(options, [d.normal(*d.batch(), *shape) + 2])


def group_norm(d, name):
    groups = d.int(1, 3)
    options = {"num_groups": groups, "num_channels": groups * d.int(3, 4), "affine": not d.flag()}
    return Case(options, [d.normal(2, options["num_channels"], *d.shape(0)) + 2])


def channel_norm(d, name):
    channels, sizes = d.int(1, 4), d.ints(rank_of(name), 3, 5)
    options = {"num_features": channels, "affine": not d.flag(), "eps": d.one(1e-5, 0.1)}
    options |= {"track_running_stats": not d.flag(), "momentum": d.one(0.1, 0.7, None)}
    batch = d.batch() if "Instance" in name else (d.int(3, 5),)
    sizes = () if name == "BatchNorm1d" and d.flag() else sizes
    return Case(options, [d.normal(*batch, channels, *sizes) + 2])


def attention(d, name):
    heads, batch, queries = d.int(1, 3), d.batch(), d.int(1, 5)
    width, is_self = heads * d.int(1, 4), d.flag()
    flags = ("bias", "add_bias_kv", "add_zero_attn", "batch_first")
    options = {"embed_dim": width, "num_heads": heads} | {key: d.flag() for key in flags}
    if not is_self:
        options |= {"kdim": d.one(width, 3), "vdim": d.one(width, 5)}
    keys = queries if is_self else d.int(1, 5)

    def sequence(length, features):
        return d.normal(
            *((*batch, length) if options["batch_first"] else (length, *batch)), features
        )

    def mask(*shape):
        hidden = (d.share(*shape) < 0.4) & (np.arange(keys) > 0)
        return d.one(None, hidden, d.normal(*shape))

    q = sequence(queries, width)
    others = [q, q] if is_self else [sequence(keys, options[key]) for key in ("kdim", "vdim")]
    keywords = {
        "attn_mask": mask(*d.one((), (math.prod(batch) * heads,)), queries, keys),
        "key_padding_mask": mask(*batch, keys),
        "need_weights": not d.flag(),
        "average_attn_weights": d.flag(),
    }
    return Case(options, [q, *others], keywords)


def reduction(d):
    return {"reduction": d.one("mean", "sum", "none")}


def regression(**choices):
    def case(d, name):
        shape = d.shape(0)
        options = reduction(d) | {key: d.one(*values) for key, values in choices.items()}
        return Case(options, [d.normal(*shape), d.normal(*shape)])

    return case


def binary(d, name):
    shape = d.shape()
    options = reduction(d) | {"weight": d.one(None, d.share(shape[-1]))}
    if name == "BCELoss":
        return Case(options, [d.share(*shape), d.share(*shape)])
    options["pos_weight"] = d.one(None, d.share(shape[-1]) * 3)
    return Case(options, [d.normal(*shape) * d.one(1, 100), d.share(*shape)])


def divergence(d, name):
    shape, options = d.shape(), {"reduction": d.one("batchmean", "sum", "none", "mean")}
    return Case(options | {"log_target": d.flag()}, [d.normal(*shape), d.share(*shape)])


def classification(d, name):
    classes, batch = d.int(1, 20), d.batch()
    rest = d.shape(0)[:2] if batch else ()
    x = d.normal(*batch, classes, *rest) * d.one(1, 100)
    options = reduction(d) | {"weight": d.one(None, d.share(classes))}
    if name == "CrossEntropyLoss":
        options["label_smoothing"] = d.one(0.0, 0.1, 1.0)
        if d.int(0, 3) == 3:
            return Case(options, [x, d.share(*x.shape)])
    options["ignore_index"] = ignored = d.one(-100, 0)
    labels = d.rng.integers(0, classes, (*batch, *rest))
    labels = np.where(d.share(*labels.shape) < 0.2, ignored, labels)
    assume((labels != ignored).any())
    return Case(options, [x, labels])


def each(names, case):
    return dict.fromkeys(names.split(), case)


LAYERS = {
    **each("ReLU ReLU6 SELU SiLU Mish Hardsigmoid Hardswish Identity", activation()),
    **each("Sigmoid LogSigmoid Tanh Softsign", activation()),
    **each("ELU CELU", activation(alpha=(0.5, 2.0))),
    "LeakyReLU": activation(negative_slope=(0.01, 2.0)),
    "Hardtanh": activation(min_val=(-1.0, -3.0), max_val=(1.0, 0.5)),
    "Softplus": activation(beta=(1.0, 2.0), threshold=(20.0, 1.0)),
    "GELU": activation(approximate=("none", "tanh")),
    "PReLU": prelu,
    **each("GLU Softmax LogSoftmax", along_axis),
    "Linear": linear,
    "Embedding": embedding,
    "Flatten": flatten,
    "Unflatten": unflatten,
    **each("Conv1d Conv2d ConvTranspose1d ConvTranspose2d", convolution),
    **each("MaxPool1d MaxPool2d AvgPool1d AvgPool2d", pooling),
    **each("AdaptiveMaxPool1d AdaptiveMaxPool2d AdaptiveAvgPool1d AdaptiveAvgPool2d", pooling),
    "Upsample": upsample,
    **each("ZeroPad2d ReflectionPad2d ReplicationPad2d", padding),
    **each("LayerNorm RMSNorm", last_axes_norm),
    "GroupNorm": group_norm,
    **each("BatchNorm1d BatchNorm2d InstanceNorm1d InstanceNorm2d", channel_norm),
    "MultiheadAttention": attention,
    **each("MSELoss L1Loss", regression()),
    "SmoothL1Loss": regression(beta=(1.0, 0.3, 0.0)),
    "HuberLoss": regression(delta=(1.0, 0.3)),
    **each("BCELoss BCEWithLogitsLoss", binary),
    "KLDivLoss": divergence,
    **each("NLLLoss CrossEntropyLoss", classification),
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch")


def check_layer(name, count):
    def check(draw, rng):
        options, inputs, keywords = LAYERS[name](Drawer(draw, rng), name)

        def make(nn, convert):
            return getattr(nn, name)(**{key: convert(x) for key, x in options.items()})

        ours, theirs = twins(make, rng)
        compare(ours, theirs, inputs, rng, keywords)
        if "num_features" in options:
            compare(ours.eval(), theirs.eval(), inputs, rng, keywords)

    for_draws(count, check)


@examples(1)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_agrees_with_pytorch(name, count):
    check_layer(name, count)


@pytest.mark.parametrize(
    "name",
    [
        "BatchNorm2d",
        "CrossEntropyLoss",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("Conv2d", "MultiheadAttention")),
    ],
)
def test_a_layer_agrees_with_pytorch_on_opencl(name):
    if not any(device.startswith("opencl") for device in uop.devices()):
        pytest.skip("there is no OpenCL device")
    with uop.options(device="opencl"):
        check_layer(name, 1)


def test_only_containers_and_dropout_are_tested_elsewhere():
    others = {name for name in dir(nn) if name[0].isupper()} - LAYERS.keys()
    assert all(name.startswith(("Module", "Parameter", "Sequential", "Dropout")) for name in others)


def interpolate(d):
    mode = d.one("bilinear", "bicubic", "nearest", "nearest-exact", "linear", "trilinear", "area")
    rank = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(mode) or d.int(1, 2)
    options = {"mode": mode}
    if d.flag():
        options["size"] = d.ints(rank, 1, 11)
    else:
        options["scale_factor"] = d.one(2, 0.5, 1.4, 1.7, 3, 0.37)
        options["recompute_scale_factor"] = d.one(None, True)
    if "linear" in mode or mode == "bicubic":
        options |= {"align_corners": d.flag(), "antialias": rank == 2 and d.flag()}
    sizes = d.ints(rank, 3, 9)
    if options.get("antialias"):  # For one column, PyTorch repeats its first row.
        width = options["size"][1] if "size" in options else sizes[1] * options["scale_factor"]
        assume(width >= 2)
    return Case(options, [d.normal(1, 2, *sizes)])


def pad(d):
    rank, mode = d.int(1, 3), d.one("constant", "reflect", "replicate", "circular")
    options = {"pad": d.ints(2 * rank, -1, 2), "mode": mode}
    options |= {"value": d.one(None, -2.5)} if mode == "constant" else {}
    return Case(options, [d.normal(2, 2, *d.ints(rank, 4, 5))])


def scaled_dot_product_attention(d):
    heads, groups, queries, keys, width = d.ints(5, 1, 4)
    is_causal, inputs = d.flag(), [d.normal(2, heads * groups, queries, width)]
    inputs += [d.normal(2, heads, keys, width), d.normal(2, heads, keys, 3)]
    mask = None if is_causal else d.one(None, d.normal(queries, keys), d.share(1, keys) > 0.3)
    options = {"is_causal": is_causal, "scale": d.one(None, 0.3), "enable_gqa": True}
    return Case(options, [*inputs, mask])


def normalize(d):
    return Case({"p": d.one(2, 1, 3, math.inf), "dim": d.one(0, -1)}, [d.normal(*d.shape())])


def cosine_similarity(d):
    return Case({"dim": d.one(1, -1)}, [d.normal(3, 4, 5), d.normal(*d.one((3, 4, 5), (4, 1)))])


@examples(3, 100)
@pytest.mark.parametrize(
    "case", [interpolate, pad, scaled_dot_product_attention, normalize, cosine_similarity]
)
def test_a_function_with_no_layer_agrees_with_pytorch(case, count):
    def check(draw, rng):
        options, inputs, _ = case(Drawer(draw, rng))
        ours, theirs = (getattr(module, case.__name__) for module in (F, torch.nn.functional))
        compare(ours, theirs, inputs, rng, options)

    for_draws(count, check)
