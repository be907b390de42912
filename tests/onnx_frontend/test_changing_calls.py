"""One model, called again with other sizes, values and overrides, answers as a new one would."""

import numpy as np
import pytest

import uop
from onnx_frontend.graphs import assert_matches, normal, parse, reference

SIGN = """y = If(c) <
    then_branch = a () => (t) { t = Neg(x) }, else_branch = b () => (e) { e = Abs(x) }>"""


def overridable():
    text = """g (float[n, 6] x, float[6, 4] w, int64[2] shape, float d) => (y) {
        e = Exp(w)  p = MatMul(x, e)  q = Div(p, d)  s = Erf(q)  y = Reshape(s, shape)
    }"""
    return parse(text, w=normal(6, 4), shape=[-1, 2], d=np.float32(9))


def test_an_initializer_that_is_an_input_can_be_overridden():
    x = {"x": normal(3, 6)}
    w, shape, d = {"w": normal(6, 4, seed=1)}, {"shape": np.array([4, 3])}, np.array(5, np.float32)
    other = {"w": normal(6, 4, seed=2), "shape": np.array([1, 12])}
    calls = [x, x | w, x | shape, x, x | w | shape, x | other, x | {"d": d}, x | w]
    model = assert_matches(overridable(), *calls)
    assert (list(model.inputs), list(model.overridable)) == (["x"], ["w", "shape", "d"])
    with pytest.raises(uop.ShapeError, match="'w' must have the shape"):
        model(x, w=normal(4, 6))


def test_the_first_override_may_come_in_a_trace():
    model, x = uop.onnx.load(overridable(), device="interp"), normal(3, 6)
    inputs = {"x": x, "shape": np.array([4, 3])}
    traced = uop.jit(lambda x: model(inputs, x=x)["y"])(uop.asarray(x, device="interp"))
    for y in (traced, model(inputs)["y"]):
        np.testing.assert_allclose(y.numpy(), reference(overridable(), inputs)[0], atol=1e-6)


def test_an_initializer_of_the_oldest_format_is_a_constant():
    proto = overridable()
    proto.ir_version = 3
    with pytest.raises(uop.ModelError, match="no input 'w'"):
        uop.onnx.load(proto)(x=normal(3, 6), w=normal(6, 4))


@pytest.mark.parametrize(
    "nodes",
    [
        "a, b = Split<num_outputs = 2>(s)  t = Concat<axis = 0>(b, a)",
        "most = ReduceMax(s)  t = Concat<axis = 0>(most, rest)",
        "t = Gather(table, s)",
    ],
)
def test_any_arithmetic_on_shapes_and_constants_can_be_traced(nodes):
    text = f"g (float[a, b] x) => (y) {{ s = Shape(x)  {nodes}  y = Reshape(x, t) }}"
    proto = parse(text, rest=[-1], table=[0, 0, 3, 2] + [0] * 20)
    model = assert_matches(proto, {"x": normal(2, 3)})
    slope = uop.jit(uop.grad(lambda x: model(x=x)["y"][0].sum()))
    assert slope(uop.ones((2, 3), device="interp")).tolist() == [[1, 1, 0], [0, 0, 0]]


def test_a_trace_takes_a_shape_from_an_array_and_not_from_a_tensor():
    proto = parse("g (float[6] x, int64[2] s) => (y) { y = Reshape(x, s) }")
    model, x = uop.onnx.load(proto, device="interp"), uop.ones(6, device="interp")
    assert uop.jit(lambda x: model(x=x, s=[2, 3])["y"])(x).shape == (2, 3)
    shape = uop.asarray([2, 3], device="interp")
    with pytest.raises(uop.TraceError, match="as an array or a list"):
        uop.jit(lambda x: model(x=x, s=shape)["y"])(x)


@pytest.mark.parametrize("size", [2, 20])
def test_a_branch_on_a_weight_follows_its_updates(size):
    text = f"g (float x) => (y) {{ m = ReduceMax(w)  c = Less(m, half)  {SIGN} }}"
    proto = parse(text, w=np.zeros(size, np.float32), half=np.float32(0.5))
    model = uop.onnx.load(proto, device="interp", trainable=True)
    assert model(x=2)["y"].item() == -2
    with uop.no_grad():
        model.weights["w"][...] = 1
    assert model(x=2)["y"].item() == 2


def test_statistics_and_scales_are_not_weights():
    text = """g (float[1, 2, 3] x) => (y) {
        n = BatchNormalization(x, gain, bias, mean, variance)  y = Resize(n, , scales)
    }"""
    channels = dict.fromkeys(["gain", "bias", "mean", "variance"], np.ones(2, np.float32))
    proto = parse(text, scales=np.float32([1, 1, 2]), **channels)
    assert list(uop.onnx.load(proto, device="interp", trainable=True).weights) == ["gain", "bias"]


def test_a_pinned_optional_may_be_empty_later():
    text = """g (float[6] x, optional(int64[2]) s) => (y) {
        c = OptionalHasElement(s)
        y = If(c) <then_branch = a () => (t) { v = OptionalGetElement(s)  t = Reshape(x, v) },
            else_branch = b () => (e) { e = Neg(x) }>
    }"""
    model = uop.onnx.load(parse(text), device="interp")
    shapes = [model(x=normal(6), s=s)["y"].shape for s in ([2, 3], None, [3, 2])]
    assert shapes == [(2, 3), (6,), (3, 2)]


def test_a_loop_with_no_first_condition_can_break():
    text = """g (float[2] x, int64 last) => (y) { y = Loop(five, , x) <
        body = b (int64 i, bool c, float[2] v) => (bool more, float[2] h) {
            h = Add(v, v)  more = Less(i, last)
        }>
    }"""
    calls = [{"x": normal(2), "last": np.array(last)} for last in (1, 9, 0)]
    assert_matches(parse(text, five=5), *calls)


def test_a_name_in_a_subgraph_hides_the_outer_one_only_there():
    text = """g (float[2] x) => (y, z) {
        y = Loop(two, , w) <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] h) {
            d = Identity(c)  h = Add(x, x)
        }>
        z = Sub(y, x)
    }"""
    model = uop.onnx.load(parse(text, two=2, w=np.float32([1, 2])), device="interp")
    assert [y.tolist() for y in model(x=[10, 20]).values()] == [[4, 8], [-6, -12]]


def test_results_of_many_sizes_are_right_and_stay_so():
    text = """g (float[b, n, 4] x) => (y) {
        s = Shape<start = 1, end = 2>(x)  n = Squeeze(s)  at = Range(zero, n, one)
        column = Unsqueeze(at, last)  seen = GreaterOrEqual(column, at)
        t = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(x, t)  m = Where(seen, scores, low)
        p = Softmax(m)  y = MatMul(p, x)
    }"""
    proto = parse(text, zero=0, one=1, last=[-1], low=np.float32(-np.inf))
    model = uop.onnx.load(proto, device="cpu")
    sizes = [(2, 3), (2, 4), (3, 5), (2, 6), (3, 19), (1, 1), (0, 3), (2, 0), (1, 7), (2, 3)]
    calls = [{"x": normal(*size, 4, seed=seed)} for seed, size in enumerate(sizes)]
    for inputs, y in zip(calls, [model(inputs)["y"] for inputs in calls], strict=True):
        wanted = reference(proto, inputs)[0] if inputs["x"].size else inputs["x"]
        np.testing.assert_allclose(y.numpy(), wanted, atol=1e-5, strict=True)
