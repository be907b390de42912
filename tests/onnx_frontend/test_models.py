"""Calling a model: inputs, traces, folding, control flow, functions and gradients."""

import copy
import gc
import weakref

import numpy as np
import onnx.backend.test
import pytest
import torch
from onnx import helper

import uop
from onnx_frontend.graphs import assert_matches, normal, parse, reference
from support.manuals import read_page, run_code

WEIGHT, BIAS = normal(40, 24, seed=1), normal(24, seed=2)


def dense():
    text = "g (float[n, 40] x) => (float[n, 24] y) { p = MatMul(x, w) s = Add(p, b) y = Tanh(s) }"
    return parse(text, w=WEIGHT, b=BIAS)


def test_the_manual_runs(tmp_path):
    run_code(read_page("onnx.md"), tmp_path)


def test_a_repeated_call_is_one_launch_and_no_compile():
    model = assert_matches(dense(), {"x": normal(3, 40)}, device="cpu")
    with uop.profile() as profile:
        y = model(x=normal(3, 40, seed=5))["y"].numpy()
    assert (len(profile.launches), len(profile.compiles)) == (1, 0)
    np.testing.assert_allclose(y, np.tanh(normal(3, 40, seed=5) @ WEIGHT + BIAS), atol=1e-5)


def test_ports_describe_the_inputs_and_the_outputs():
    model = uop.onnx.load(dense(), device="interp")
    assert [(name, x.dtype, x.shape) for name, x in (model.inputs | model.outputs).items()] == [
        ("x", uop.float32, ("n", 40)),
        ("y", uop.float32, ("n", 24)),
    ]


@pytest.mark.parametrize("name", ["inputs", "self", 'a.b/0 é";\n@x = }'])
def test_any_name_works_and_stays_out_of_the_source(name):
    proto = parse("g (float[3] x) => (float[3] y) { y = Exp(x) }")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = proto.graph.node[0].name = name
    model = uop.onnx.load(proto)
    with uop.profile() as profile:
        results = [model({name: [0, 0, 0]})["y"].tolist(), model(**{name: [0] * 3})["y"].tolist()]
    assert results == [[1, 1, 1]] * 2
    assert profile.launches and not any("@x = }" in launch.source for launch in profile.launches)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, uop.ModelError, "'x' is missing"),
        ({"x": [[1]], "z": 1}, uop.ModelError, "no input 'z'.*inputs are 'x'"),
        ({"x": [1, 2]}, uop.ShapeError, r"\('n', 2\), not \(2,\)"),
        ({"x": [[1, 2, 3]]}, uop.ShapeError, r"not \(1, 3\)"),
        ({"x": [[1], [2, 3]]}, uop.ShapeError, "'x' is not an array"),
        ({"x": [[1.5, 2]]}, uop.DTypeError, "int8, not float64"),
        ({"x": [["a", "b"]]}, uop.DTypeError, "must be int8"),
        ({"x": None}, uop.DTypeError, "must be int8"),
        ({"x": [[1, 300]]}, uop.DTypeError, "do not fit"),
    ],
)
def test_a_wrong_input_is_named(inputs, error, message):
    model = uop.onnx.load(parse("g (int8[n, 2] x) => (int8[n, 2] y) { y = Neg(x) }"))
    with pytest.raises(error, match=message):
        model(inputs)


def test_a_node_that_fails_is_named():
    text = 'g (float[n] a, float[m] b) => (y) { ["the sum"] y = Add(a, b) }'
    with pytest.raises(uop.ShapeError, match="Add node 'the sum'"):
        uop.onnx.load(parse(text))(a=normal(2), b=normal(3))


def test_an_index_out_of_range_is_an_error():
    text = "g (int64[1, 1] i) => (y) { y = Gather(w, i) }"
    with pytest.raises(IndexError):
        uop.onnx.load(parse(text, w=WEIGHT), device="interp")(i=[[40]])["y"].numpy()


def test_a_write_to_a_result_changes_no_weight_and_no_input():
    text = "g (float[2] x) => (a, b) { a = Identity(x) b = Identity(w) }"
    model, x = uop.onnx.load(parse(text, w=WEIGHT), device="interp"), uop.ones(2, device="interp")
    for result in model(x=x).values():
        result[...] = 0
    assert x.tolist() == [1, 1]
    np.testing.assert_array_equal(model(x=x)["b"].numpy(), WEIGHT)


def test_a_dropped_model_is_released_without_a_collection():
    model = assert_matches(dense(), {"x": normal(3, 40)})
    alive = weakref.ref(model)
    gc.disable()
    try:
        del model
        assert alive() is None
    finally:
        gc.enable()


def test_shapes_and_weights_are_folded():
    text = """g (float[a, b, 40] x) => (y) {
        s = Shape<end = 2>(x)  rows = ReduceProd(s)  last = Constant<value_ints = [-1]>()
        shape = Concat<axis = 0>(rows, last)  flat = Reshape(x, shape)
        e = Exp(w)  mean = ReduceMean(e)  centred = Sub(e, mean)  y = MatMul(flat, centred)
    }"""
    model = assert_matches(parse(text, w=WEIGHT / 50), {"x": normal(2, 3, 40)}, device="cpu")
    with uop.profile() as profile:
        model(x=normal(2, 3, 40))["y"].realize()
    (launch,) = profile.launches
    assert launch.flops == 2 * 6 * 40 * 24


SHAPE_ARITHMETIC = """g ({inputs}) => (q, r, f, c, w, s, t, e, p, n) {{
    q = Div(a, b)  r = Mod(a, b)  f = Mod<fmod = 1>(a, b)
    real = Cast<to = 1>(a)  half = Div(real, two)  c = Cast<to = 6>(half)
    less = Less(a, b)  w = Where(less, a, b)  s = Slice(a, start, end, zero, back)
    column = Unsqueeze(s, back)  t = Transpose(column)  e = Expand(column, pair)
    p = ReduceProd<keepdims = 0>(b)  first = Gather(a, one)  n = Range(p, first, seven)
}}"""


@pytest.mark.parametrize("is_constant", [True, False])
def test_arithmetic_on_the_host_is_that_of_the_operators(is_constant):
    given = {"a": np.array([-7, 7, -7, 6]), "b": np.array([2, -2, -2, -3])}
    fixed = {"start": [-9], "end": [-99], "zero": [0], "back": [-1], "pair": [1, 2]}
    fixed |= {"two": np.float32(2), "one": 1, "seven": 7}
    text = SHAPE_ARITHMETIC.format(inputs="" if is_constant else "int64[4] a, int64[4] b")
    proto = parse(text, **fixed, **(given if is_constant else {}))
    assert_matches(proto, {} if is_constant else given)


INF, NAN = np.inf, np.nan
EDGES = np.float32([-INF, -2.5, -0.0, 0, 0.5, 3, INF, NAN])
WHOLE = np.int32([[-7, 2, 2], [3, -1, 3]])


@pytest.mark.parametrize(
    ("node", "x", "constants"),
    [
        ("Clip(x, a, b)", EDGES, {"a": np.float32(1), "b": np.float32(-1)}),
        *(("Pow(x, a)", EDGES, {"a": np.float32(a)}) for a in (0, 2, 3, -1, 1.5)),
        ("Pow(x, a)", np.float32(3), {"a": np.float32([[2]])}),
        ("Pow(x, a)", WHOLE, {"a": np.int64(3)}),
        ("Div(x, a)", WHOLE, {"a": np.int32(-2)}),
        *((f"{op}(x)", EDGES, {}) for op in ("Relu", "Softplus", "HardSigmoid", "Selu", "Round")),
        ("LogSoftmax(x)", np.float32([[2, 2, -1], [-INF, 0, 1]]), {}),
        ("ReduceMean(x, a)", WHOLE, {"a": [-1]}),
        ("ReduceL2<keepdims = 0>(x)", WHOLE, {}),
        ("ArgMax<axis = -1, select_last_index = 1>(x)", WHOLE, {}),
        ("CumSum<exclusive = 1, reverse = 1>(x, a)", WHOLE, {"a": -1}),
        *(
            (f'Pad<mode = "{mode}">(x, a)', normal(3, 5), {"a": [1, -1, 2, 3]})
            for mode in ("constant", "edge", "reflect")
        ),
        *(
            ("Range(a, x, b)", np.float32(x), {"a": np.float32(0), "b": np.float32(0.1)})
            for x in (0.3, 0.7, 1, 1.1, -1)
        ),
        ("GatherElements<axis = 1>(x, a)", WHOLE, {"a": [[-1, 0, 0, 1]]}),
        ("Gather<axis = -1>(x, a)", WHOLE, {"a": np.zeros((0, 2), np.int64)}),
        ("Gather(x, a)", WHOLE, {"a": -1}),
        ("Expand(x, a)", WHOLE, {"a": [0, 1, 1]}),
        ("Tile(x, a)", WHOLE, {"a": [0, 2]}),
        ("OneHot<axis = 0>(a, b, x)", np.float32([2, 5]), {"a": [-3, 3, -4, 1], "b": 3}),
    ],
)
def test_operators_agree_at_their_edges(node, x, constants):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    proto = parse(f"g () => (y) {{ y = {node} }}", **constants)
    proto.graph.input.append(helper.make_tensor_value_info("x", kind, x.shape))
    assert_matches(proto, {"x": np.asarray(x)})


def test_slices_clamp_as_the_standard_says():
    text = "g (float[5] x, int64[1] a, int64[1] b, int64[1] c) => (y) { y = Slice(x, a, b, z, c) }"
    ends = [-(2**63), -7, -5, -1, 0, 3, 5, 9]
    calls = [
        {"x": normal(5), "a": np.array([start]), "b": np.array([end]), "c": np.array([step])}
        for start in ends
        for end in ends
        for step in (1, -2, 2**40)
    ]
    assert_matches(parse(text, z=[0]), *calls)


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("axis", [-1, 1, 0])
@pytest.mark.parametrize("weights", ["p", "safe"])
def test_rewritten_attention_keeps_its_masked_lines(opset, axis, weights):
    guard = "bad = IsNaN(p) safe = Where(bad, zero, p)" if weights == "safe" else ""
    text = f"""g (float[2, 3, 4] s, float[3, 4] mask, float[4, 5] v) => (y) {{
        d = Div(s, three)  m = Add(d, mask)  p = Softmax<axis = {axis}>(m)  {guard}
        y = MatMul({weights}, v)
    }}"""
    mask = np.zeros((3, 4), np.float32)
    mask[0, :2] = mask[1] = -np.inf
    proto = parse(text, opset, zero=np.float32(0), three=np.float32(3))
    assert_matches(proto, {"s": normal(2, 3, 4), "mask": mask, "v": normal(4, 5)})


def test_a_division_that_others_read_stays_exact():
    text = "g (float[n] x) => (y, z) { d = Div(x, c) y = Erf(d) z = Floor(d) }"
    x = np.arange(0, 4100, 41, dtype=np.float32)
    z = uop.onnx.load(parse(text, c=np.float32(41)), device="interp")(x=x)["z"]
    assert z.tolist() == list(range(100))


BRANCH = """y = If(c) <
    then_branch = a () => (t) { t = MatMul(x, w) },
    else_branch = b () => (e) { e = Neg(x) }>"""


def test_a_branch_on_an_input_has_a_trace_for_each_side():
    proto = parse(f"g (bool c, float[n, 40] x) => (y) {{ {BRANCH} }}", w=WEIGHT)
    calls = [{"c": np.array(c), "x": normal(2, 40)} for c in (True, False, True)]
    model = assert_matches(proto, *calls, device="cpu")
    with uop.profile() as profile:
        assert model(calls[1])["y"].shape == (2, 40)
    assert not profile.compiles


def test_a_branch_on_computed_data_is_taken_at_each_call():
    test = "total = ReduceSum<keepdims = 0>(x) c = Greater(total, zero)"
    proto = parse(f"g (float[n, 40] x) => (y) {{ {test} {BRANCH} }}", w=WEIGHT, zero=np.float32(0))
    x = abs(normal(2, 40))
    model = assert_matches(proto, {"x": x}, {"x": -x}, {"x": x})
    with pytest.raises(uop.TraceError, match="depends on a tensor's data"):
        uop.jit(lambda x: model(x=x))(uop.asarray(x, device="interp"))


HALVING = """g (float[2] x, int64 most) => (y, steps) {
    big = ReduceMax<keepdims = 0>(x)  go = Greater(big, one)
    y, steps = Loop(most, go, x) <body = b (int64 i, bool c, float[2] v) => (bool more, float[2] h,
        float[2] step) {
        h = Mul(v, half)  peak = ReduceMax<keepdims = 0>(h)  more = Greater(peak, one)
        step = Identity(v)
    }>
}"""


def halving():
    return parse(HALVING, one=np.float32(1), half=np.float32(0.5))


def test_a_loop_ends_by_its_condition_or_its_count(device):
    cases = [(20, 99), (20, 2), (0.5, 9), (20, 0)]
    calls = [{"x": np.float32([x, 0]), "most": np.array(most)} for x, most in cases]
    assert_matches(halving(), *calls, device=device)


def test_a_scan_follows_its_axes_and_directions():
    text = """g (float[2] s, float[2, 5] x) => (last, all) {
        last, all = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] a, float[2] v) => (float[2] n, float[2] o) {
                p = Mul(a, v)  n = Add(p, v)  o = Neg(n)
            }>
    }"""
    assert_matches(parse(text), {"s": normal(2), "x": normal(2, 5)})


def test_sequences_are_built_and_taken_apart():
    text = """g (float[6, 2] x) => (y, z) {
        parts = SplitToSequence(x, four)  first = SequenceAt(parts, zero)
        more = SequenceInsert(parts, x, back)  fewer = SequenceErase(more, zero)
        y = ConcatFromSequence<axis = 0>(fewer)
        pair = SequenceConstruct(first, first)
        z = ConcatFromSequence<axis = -1, new_axis = 1>(pair)
    }"""
    assert_matches(parse(text, four=4, zero=0, back=-1), {"x": normal(6, 2)})


FUNCTION = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'


def test_functions_pass_on_their_attributes():
    text = f"""g (float[4] x) => (a, b) {{ a = local.Twice<slope = 0.5>(x)  b = local.Leak(x) }}
    {FUNCTION} Leak <rate: float = 0.25> (x) => (y) {{ y = LeakyRelu<alpha: float = @rate>(x) }}
    {FUNCTION} Twice <slope> (x) => (y) {{
        a = local.Leak<rate: float = @slope>(x)  y = local.Leak<rate: float = @slope>(a)
    }}"""
    results = uop.onnx.load(parse(text), device="interp")(x=[-8, -4, 0, 4])
    assert [y.tolist() for y in results.values()] == [[-2, -1, 0, 4]] * 2


def test_random_operators_draw_again_at_each_call():
    text = """g (float[1, 2] logits) => (u, n, m) {
        u = RandomUniform<shape = [4000], low = 2.0, high = 4.0>()
        n = RandomNormalLike<mean = 1.0, scale = 3.0>(u)
        m = Multinomial<sample_size = 4000>(logits)
    }"""
    uop.random.seed(0)
    model = uop.onnx.load(parse(text), device="interp")
    first, second = (model(logits=np.log([[1, 3]])) for _ in range(2))
    u, n, m = (x.numpy() for x in first.values())
    assert u.min() >= 2 and u.max() < 4 and not (u == second["u"].numpy()).all()
    np.testing.assert_allclose([u.mean(), n.mean(), n.std(), m.mean()], [3, 1, 3, 0.75], rtol=0.1)


def torch_gradients(x):
    leaves = [torch.tensor(array, requires_grad=True) for array in (x, WEIGHT, BIAS)]
    torch.tanh(leaves[0] @ leaves[1] + leaves[2]).sum().backward()
    return [leaf.grad.numpy() for leaf in leaves]


def test_gradients_reach_the_inputs(device):
    model, x = uop.onnx.load(dense()), normal(3, 40) / 9
    leaf = uop.asarray(x, requires_grad=True)
    model(x=leaf)["y"].sum().backward()
    transformed = uop.jit(uop.grad(lambda x: model(x=x)["y"].sum()))(uop.asarray(x))
    for gradient in (leaf.grad, transformed):
        np.testing.assert_allclose(gradient.numpy(), torch_gradients(x)[0], atol=1e-5)


def test_gradients_pass_through_a_loop():
    x = uop.asarray([20.0, 3.0], device="interp", requires_grad=True)
    uop.onnx.load(halving(), device="interp")(x=x, most=99)["y"].sum().backward()
    assert x.grad.tolist() == [1 / 32, 1 / 32]


def test_a_trainable_model_is_updated_by_an_optimiser_and_its_copy_is_not():
    model, x = uop.onnx.load(dense(), device="interp", trainable=True), normal(3, 40) / 9
    model(x=x)["y"].sum().backward()
    kept = copy.deepcopy(model)
    uop.optim.SGD(model.weights.values(), lr=0.01).step()
    _, to_weight, to_bias = torch_gradients(x)
    expected = np.tanh(x @ (WEIGHT - 0.01 * to_weight) + BIAS - 0.01 * to_bias)
    np.testing.assert_allclose(model(x=x)["y"].numpy(), expected, atol=1e-5)
    np.testing.assert_allclose(kept(x=x)["y"].numpy(), np.tanh(x @ WEIGHT + BIAS), atol=1e-5)


def test_the_backend_runs_models_and_nodes():
    backend, x = uop.onnx.backend, normal(2, 40)
    (expected,) = reference(dense(), {"x": x})
    for inputs in (x, [x], {"x": x}):
        outputs = backend.run_model(dense(), inputs, "INTERP")
        np.testing.assert_allclose(outputs["y"], expected, atol=1e-5)
    (y,) = backend.run_node(helper.make_node("Mul", ["a", "a"], ["y"]), [x, x], "INTERP")
    np.testing.assert_array_equal(y, x * x)
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert backend.is_compatible(dense())
    assert not backend.is_compatible(parse("g (float x) => (y) { y = local.Odd(x) }"))


def test_the_runner_of_onnx_takes_the_backend():
    from onnx_frontend.node_cases import cases

    cases()  # They are built once, with their warnings silenced.
    suite = onnx.backend.test.BackendTest(uop.onnx.backend).include("^test_relu_cpu$")
    case = suite.test_cases["OnnxBackendNodeModelTest"]("test_relu_cpu").run()
    assert (case.testsRun, case.skipped, case.wasSuccessful()) == (1, [], True)
