"""Seeded odd configurations of the heavy operators, against ONNX Runtime, PyTorch and NumPy."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import uop

onnxruntime.set_default_logger_severity(4)


class Node:
    """A model of one node. Inputs in a list or a tuple are constants, and arrays are fed."""

    def __init__(self, op, *inputs, opset=22, outputs=1, **attributes):
        names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
        given = dict(zip(names, inputs, strict=True))
        self.feeds = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        constants = [
            numpy_helper.from_array(np.array(x, "f" if isinstance(x[0], float) else "q"), name)
            for name, x in given.items()
            if isinstance(x, list | tuple)
        ]
        results = [f"y{n}" for n in range(outputs)]
        fed = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for name, x in self.feeds.items()
        ]
        node = helper.make_node(op, names, results, **attributes)
        declared = [helper.make_empty_tensor_value_info(name) for name in results]
        graph = helper.make_graph([node], op, fed, declared, constants)
        opsets = [helper.make_opsetid("", opset)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        self.text = f"{op} {attributes} {[getattr(x, 'shape', x) for x in inputs]}"

    def load(self, device="interp"):
        return uop.onnx.load(self.model, device=device)

    def ours(self, device="interp"):
        return [y.numpy() for y in self.load(device)(**self.feeds).values()]

    def theirs(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return session.run(None, self.feeds)


class Draws:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype("f")

    def ints(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def bytes(self, dtype, *shape, most=255):
        return np.asarray(self.random.integers(0, most + 1, shape) + np.iinfo(dtype).min, dtype)

    def scales(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.05, shape), "f")

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def windows(self, rank):
        """A kernel's shape, and attributes that place it."""
        taps = self.ints(1, 3, rank)
        attributes = {"strides": self.ints(1, 3, rank)}
        if self.one(True, True, False):
            pads = [self.ints(0, count - 1, 1)[0] for count in taps * 2]
            return taps, attributes | {"pads": pads, "dilations": self.ints(1, 2, rank)}
        attributes["strides"] = list(map(min, attributes["strides"], taps))
        return taps, attributes | {"auto_pad": self.one("VALID", "SAME_UPPER", "SAME_LOWER")}


def conv(d):
    rank, group = d.one(1, 2, 3), d.one(1, 2, 4)
    taps, attributes = d.windows(rank)
    x, w = d.floats(2, 4, *d.ints(5, 7, rank)), d.floats(4, 4 // group, *taps)
    return Node("Conv", x, w, d.one(None, d.floats(4)), group=group, **attributes)


def conv_transpose(d):
    rank, group = d.one(1, 2, 3), d.one(1, 2)
    taps, attributes = d.windows(rank)
    if "pads" in attributes:
        attributes["output_padding"] = [d.ints(0, step - 1, 1)[0] for step in attributes["strides"]]
    x, w = d.floats(2, 4, *d.ints(3, 5, rank)), d.floats(4, 3, *taps)
    return Node("ConvTranspose", x, w, d.floats(3 * group), group=group, **attributes)


def deform_conv(d):
    x, w, offset = d.floats(2, 4, 5, 6), d.floats(6, 2, 2, 3), d.floats(2, 24, 3, 3) * 2
    placement = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    mask = d.one(None, d.floats(2, 12, 3, 3))
    return Node("DeformConv", x, w, offset, d.floats(6), mask, group=2, offset_group=2, **placement)


def _pool(d, op, **more):
    rank = d.one(1, 2, 3)
    taps, attributes = d.windows(rank)
    attributes["ceil_mode"] = d.one(0, 1) if "pads" in attributes else 0
    x = d.floats(2, 3, *d.ints(6, 8, rank))
    return Node(op, x, kernel_shape=taps, **attributes, **more)


def max_pool(d):
    return _pool(d, "MaxPool", outputs=2, storage_order=d.one(0, 1))


def average_pool(d):
    return _pool(d, "AveragePool", count_include_pad=d.one(0, 1))


def lp_pool(d):
    return _pool(d, "LpPool", p=d.one(1, 2, 3))


def columns_to_image(d):
    x, before = d.floats(2, 12, 9), d.one(0, 1)
    pads = [before, 0, 1 - before, 1]
    return Node("Col2Im", x, [5, 6], [2, 3], strides=[2, 1], dilations=[1, 2], pads=pads)


def resize(d):
    mode = d.one("nearest", "linear", "cubic")
    transformation = d.one(
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    if mode == "nearest":
        attributes["nearest_mode"] = d.one(
            "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
        )
    elif mode == "cubic":
        attributes |= {"exclude_outside": d.one(0, 1), "cubic_coeff_a": d.one(-0.5, -0.75)}
    # These ratios are exact in float32, in which ONNX Runtime breaks ties.
    scales = [1.0, 1.0, d.one(0.5, 2.0, 4.0), d.one(0.25, 1.0, 2.0)]
    if mode != "nearest" and d.one(True, False):
        sizes = [2, 2, *d.ints(2, 13, 2)]
        attributes["antialias"] = d.one(0, 1) if transformation == "half_pixel" else 0
        return Node("Resize", d.floats(2, 2, 7, 9), None, None, sizes, **attributes)
    return Node("Resize", d.floats(2, 2, 7, 9), None, scales, **attributes)


def grid_sample(d):
    rank = d.one(2, 2, 3)
    return Node(
        "GridSample",
        d.floats(2, 3, *d.ints(2, 5, rank)),
        d.floats(2, *d.ints(1, 4, rank), rank) * 1.5,
        mode=d.one("nearest", "linear", *["cubic"] * (rank == 2)),
        padding_mode=d.one("zeros", "border", "reflection"),
        align_corners=d.one(0, 1),
    )


def roi_align(d):
    starts = d.random.uniform(-3, 10, (5, 2))
    boxes = np.hstack([starts, starts + d.random.uniform(0.2, 14, (5, 2))]).astype("f")
    return Node(
        "RoiAlign",
        d.floats(2, 3, 7, 8),
        boxes,
        np.array(d.ints(0, 1, 5)),
        opset=16,
        coordinate_transformation_mode=d.one("half_pixel", "output_half_pixel"),
        mode=d.one("avg", "max"),
        output_height=2,
        output_width=3,
        sampling_ratio=d.one(0, 1, 2),
        spatial_scale=0.5,
    )


def max_roi_pool(d):
    starts = d.random.uniform(-3, 12, (5, 2))
    images = np.array(d.ints(0, 1, 5))[:, None]
    boxes = np.hstack([images, starts, starts + d.random.uniform(0, 14, (5, 2))]).astype("f")
    x = d.floats(2, 3, 7, 8)
    return Node("MaxRoiPool", x, boxes, opset=13, pooled_shape=[2, 3], spatial_scale=0.5)


def suppression(d):
    boxes, scores, is_centred = d.floats(2, 30, 4), d.floats(2, 3, 30), d.one(0, 1)
    thresholds = [d.one(0.05, 0.3)], d.one(None, [0.5])
    boxes = abs(boxes) if is_centred else boxes
    most = [d.one(4, 2**62)]
    return Node("NonMaxSuppression", boxes, scores, most, *thresholds, center_point_box=is_centred)


def recurrent(d):
    op, gates, outputs, attributes = d.one(
        ("RNN", 1, 2, {}),
        ("GRU", 3, 2, {"linear_before_reset": d.one(0, 1)}),
        ("LSTM", 4, 3, {"input_forget": d.one(0, 1)}),
    )
    direction, ways = d.one(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    weights = [d.floats(ways, *shape) for shape in ((3 * gates, 2), (3 * gates, 3), (6 * gates,))]
    lengths = d.one(None, np.array([4, 1, 3], "i"))
    state = [d.floats(ways, 3, 3) for _ in range(outputs - 1)]
    if op == "LSTM":
        state.append(d.floats(ways, 9))
    if op == "GRU" and d.one(True, False):
        attributes["activations"] = ["HardSigmoid", "LeakyRelu"] * ways
        attributes |= {"activation_alpha": [0.3, 0.1] * ways, "activation_beta": [0.4] * ways}
    attributes |= {"direction": direction, "hidden_size": 3, "clip": d.one(None, 0.8)}
    inputs = d.floats(4, 3, 2), *weights, lengths, *state
    return Node(op, *inputs, opset=14, outputs=outputs, **attributes)


def _quantization(d, dtype):
    """The scale and zero point of a tensor of (3, 7, 2), and the attributes that place them."""
    shape, attributes = d.one(
        ((), {}), ((7,), {}), ((2,), {"axis": -1}), ((3, 3, 2), {"block_size": 3})
    )
    return (d.scales(*shape), d.bytes(dtype, *shape)), attributes


def quantize(d):
    parameters, attributes = _quantization(d, d.one("b", "B", "h", "H"))
    return Node("QuantizeLinear", d.floats(3, 7, 2) * 3, *parameters, **attributes)


def dequantize(d):
    dtype = d.one("b", "B", "h", "H")
    parameters, attributes = _quantization(d, dtype)
    return Node("DequantizeLinear", d.bytes(dtype, 3, 7, 2), *parameters, **attributes)


def dynamic_quantize(d):
    x = d.floats(5, 6)
    return Node("DynamicQuantizeLinear", d.one(x, abs(x), -abs(x), x * 0), outputs=3)


def quantized_conv(d):
    taps, attributes = d.windows(2)
    # Weights of seven bits, since ONNX Runtime's sums of pairs saturate on some processors.
    x, w = d.bytes("B", 2, 4, 6, 7), d.bytes("B", 6, 2, *taps, most=127)
    data, weight = (x, d.scales(), d.bytes("B")), (w, d.scales(6), d.bytes("B", most=127))
    result = np.asarray(d.scales() * 20), d.bytes("B")
    bias = np.array(d.ints(-999, 999, 6), "i")
    return Node("QLinearConv", *data, *weight, *result, bias, group=2, **attributes)


def integer_matmul(d):
    a, b = d.bytes("B", 2, 3, 40), d.bytes("B", 40, 5)
    return Node("MatMulInteger", a, b, d.bytes("B"), d.one(d.bytes("B"), d.bytes("B", 5)))


def normalization(d):
    x, scale, bias = d.floats(2, 6, 3, 4), d.floats(6), d.floats(6)
    return d.one(
        Node("LRN", x, size=d.one(3, 5), alpha=0.5, beta=0.6, bias=2.0),
        Node("InstanceNormalization", x, scale, bias),
        Node("LayerNormalization", x, d.floats(3, 4), axis=2, outputs=3),
    )


FAMILIES = [
    *(conv, conv_transpose, deform_conv, max_pool, average_pool, lp_pool, columns_to_image),
    *(resize, grid_sample, roi_align, max_roi_pool, suppression, recurrent, normalization),
    *(quantize, dequantize, dynamic_quantize, quantized_conv, integer_matmul),
]
RUNS = [
    pytest.param("interp", range(12), id="interp"),
    pytest.param("cpu", range(12, 13), id="cpu"),
    pytest.param("cpu", range(13, 25), id="cpu-long", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("device", "seeds"), RUNS)
@pytest.mark.parametrize("family", FAMILIES)
def test_odd_configurations_match_onnx_runtime(family, device, seeds):
    for seed in seeds:
        node = family(Draws(seed))
        for found, expected in zip(node.ours(device), node.theirs(), strict=True):
            np.testing.assert_allclose(found, expected, 1e-4, 2e-5, err_msg=node.text, strict=True)


@pytest.mark.parametrize("device", ["interp", "cpu"])
@pytest.mark.parametrize(
    "name",
    [
        *("FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"),
        *("FLOAT6E2M3", "FLOAT6E3M2", "FLOAT4E2M1"),
    ],
)
def test_every_half_rounds_to_a_narrow_float_as_in_ml_dtypes(name, device):
    x = np.arange(2**16, dtype="H").view("e")
    x, to = x[~np.isnan(x)].astype("f"), getattr(TensorProto, name)
    (found,) = Node("Cast", x, opset=28, to=to, saturate=0).ours(device)
    expected = x.astype(helper.tensor_dtype_to_np_dtype(to)).astype("f")
    np.testing.assert_array_equal(found.astype("f"), expected)
    assert (np.signbit(found.astype("f")) == np.signbit(expected))[expected == 0].all()


def test_a_double_is_rounded_to_a_narrow_float_once():
    x = np.array([1.0625, 1.0625 + 2**-40])
    assert Node("Cast", x, to=TensorProto.FLOAT8E4M3FN).ours()[0].tolist() == [1, 1.125]


@pytest.mark.parametrize(("opset", "expected"), [(23, np.nan), (24, 240)])
def test_infinity_saturates_in_a_type_without_negative_zero_since_version_24(opset, expected):
    node = Node("Cast", np.array([np.inf, 1e9], "f"), opset=opset, to=TensorProto.FLOAT8E4M3FNUZ)
    np.testing.assert_array_equal(node.ours()[0].astype("f"), [expected, 240])


@pytest.mark.parametrize(
    ("mode", "expected"), [("up", [1, 2, 2, 4]), ("down", [1, 1, 1, 2]), ("nearest", [1, 1, 2, 2])]
)
def test_a_power_of_two_is_chosen_by_the_round_mode(mode, expected):
    x = np.array([1, 1.25, 1.5, 2.5, 0, np.inf], "f")
    (found,) = Node("Cast", x, opset=24, to=TensorProto.FLOAT8E8M0, round_mode=mode).ours()
    limits = ml_dtypes.finfo(ml_dtypes.float8_e8m0fnu)
    assert found.astype("d").tolist() == [*expected, float(limits.tiny), float(limits.max)]


def test_a_float32_scale_stands_for_the_fraction_that_it_was_rounded_from():
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    (found,) = Node("Resize", np.arange(20, dtype="f"), None, [0.7], **attributes).ours()
    assert found.tolist() == [n * 10 // 7 for n in range(14)]


@pytest.mark.parametrize("length", [1, 7, 67, 130, 400])
def test_transforms_of_prime_and_composite_lengths_match_numpy(length):
    x = Draws(length).floats(2, 150, 2)
    signal = x.astype("d").view("D")[..., 0]
    for inverse, transform in enumerate((np.fft.fft, np.fft.ifft)):
        (found,) = Node("DFT", x, np.array(length), inverse=inverse).ours()
        np.testing.assert_allclose(found.copy().view("F")[..., 0], transform(signal, length), 1e-6)
    (found,) = Node("DFT", x, np.array(length), inverse=1, onesided=1).ours()
    np.testing.assert_allclose(found[..., 0], np.fft.irfft(signal, length), 1e-6, 1e-9)


def test_frames_of_a_composite_length_match_numpy():
    x, window = Draws(0).floats(2, 700, 1), Draws(1).floats(400)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype("d"), 400, 1)[:, ::130]
    (found,) = Node("STFT", x, np.array(130), window).ours()
    np.testing.assert_allclose(found.copy().view("F")[..., 0], np.fft.rfft(frames * window), 1e-6)


def test_an_infinite_edge_does_not_reach_the_zeros_around_an_image():
    x, grid = np.full((1, 1, 2, 2), np.inf, "f"), np.array([[[[5, 0], [0, 0]]]], "f")
    assert Node("GridSample", x, grid).ours()[0].ravel().tolist() == [0, np.inf]


def test_determinants_of_matrices_that_need_pivots_match_numpy():
    x = Draws(0).floats(4, 6, 6).astype("d")
    x[0, 0, 0], x[1, :, 2], x[2] = 0, 0, np.eye(6)[::-1]
    np.testing.assert_allclose(Node("Det", x).ours()[0], np.linalg.det(x), 1e-10)


def test_dropout_in_training_scales_what_its_mask_keeps():
    uop.random.seed(0)
    x = Draws(0).floats(4000)
    y, mask = Node("Dropout", x, np.array(0.25, "f"), np.array(True), outputs=2).ours()
    np.testing.assert_allclose(y, x * mask / 0.75, 1e-6)
    assert 0.72 < mask.mean() < 0.78


def test_dropout_takes_a_flag_of_shape_one_for_its_value():
    x = Draws(0).floats(40)
    (y,) = Node("Dropout", x, [0.5], np.array([False])).ours()
    np.testing.assert_array_equal(y, x)


_TORCH = torch.nn.functional
_WEIGHT, _GRID = Draws(1).floats(3, 3, 2, 2, 2), Draws(2).floats(2, 2, 3, 2, 3)


@pytest.mark.parametrize(
    ("op", "others", "attributes", "oracle"),
    [
        ("Conv", [_WEIGHT], {"pads": [1] * 6}, lambda x, w: _TORCH.conv3d(x, w, padding=1)),
        ("ConvTranspose", [_WEIGHT], {}, _TORCH.conv_transpose3d),
        ("MaxPool", [], {"kernel_shape": [2] * 3}, lambda x: _TORCH.max_pool3d(x, 2, 1)),
        ("GridSample", [_GRID], {}, lambda x, at: _TORCH.grid_sample(x, at, align_corners=False)),
        (
            "Resize",
            [None, None, [2, 3, 5, 3, 7]],
            {"mode": "linear"},
            lambda x: _TORCH.interpolate(x, (5, 3, 7), mode="trilinear"),
        ),
        ("Det", [], {}, torch.linalg.det),
    ],
)
def test_gradients_match_pytorch(op, others, attributes, oracle):
    node = Node(op, Draws(0).floats(2, 3, 3, 4, 4), *others, **attributes)
    ours = {k: uop.asarray(x, device="interp").requires_grad_() for k, x in node.feeds.items()}
    theirs = [torch.tensor(x, requires_grad=True) for x in node.feeds.values()]
    (node.load()(**ours)["y0"] ** 2).sum().backward()
    (oracle(*theirs) ** 2).sum().backward()
    for found, expected in zip(ours.values(), theirs, strict=True):
        np.testing.assert_allclose(found.grad.numpy(), expected.grad.numpy(), 1e-3, 1e-4)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Resize", {"mode": "area"}),
        ("GridSample", {"padding_mode": "wrap"}),
        ("Conv", {"auto_pad": "SAME"}),
        ("RNN", {"activations": ["Gelu"]}),
    ],
)
def test_an_unknown_choice_is_refused_at_load(op, attributes):
    x, (value,) = np.zeros((1, 1, 1), "f"), attributes.values()
    with pytest.raises(uop.UnsupportedError, match=value if isinstance(value, str) else value[0]):
        Node(op, *[x] * (2 if op == "GridSample" else 3), **attributes).load()


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("Conv", [(1, 3, 5), (2, 2, 3)], {}, r"\(2, 2, 3\).*\(1, 3, 5\)"),
        ("Conv", [(1, 2, 5), (2, 2, 3)], {"strides": [0]}, r"strides.*\[0\]"),
        ("MaxPool", [(1, 2, 5)], {"kernel_shape": [6]}, "window of 6 in an axis of 5"),
        ("QuantizeLinear", [(2, 3), (2,)], {}, r"\(3,\), not \(2,\)"),
        ("GRU", [(2, 1, 3), (1, 4, 3), (1, 6, 2)], {}, r"\(1, 6, 3\).*\(1, 4, 3\)"),
    ],
)
def test_shapes_that_do_not_fit_are_named(op, shapes, attributes, message):
    with pytest.raises(uop.ShapeError, match=message):
        Node(op, *(np.ones(shape, "f") for shape in shapes), **attributes).ours()
