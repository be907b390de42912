"""Integers that a float may not hold: the exponents of `Pow`, and the sums of `Gemm`."""

import numpy as np
import pytest

import uop
from onnx_frontend.graphs import assert_matches, parse


@pytest.mark.parametrize("kind", ["float16", "float", "double"])
@pytest.mark.parametrize("exponent", [3, 2049, 2**24 + 1, 2**24 + 2, -(2**53) - 1])
def test_a_negative_base_keeps_its_sign_under_any_odd_exponent(kind, exponent):
    x, y = np.array([-1, 1], {"float": "float32"}.get(kind, kind)), np.array(exponent)
    given = parse(f"g ({kind}[2] x, int64 y) => ({kind}[2] z) {{ z = Pow(x, y) }}")
    fixed = parse(f"g ({kind}[2] x) => ({kind}[2] z) {{ z = Pow(x, y) }}", y=y)
    for proto, inputs in ((given, {"x": x, "y": y}), (fixed, {"x": x})):
        z = uop.onnx.load(proto, device="interp")(inputs)["z"].numpy()
        assert (z.dtype, z.tolist()) == (x.dtype, [-1 if exponent % 2 else 1, 1])


@pytest.mark.parametrize("exponent", [-3, -2, -1, 0, 2, 5])
def test_a_negative_power_of_an_integer_is_truncated(exponent):
    x, y = np.array([-2, -1, 1, 3], np.int32), np.array(exponent)
    given = parse("g (int32[4] x, int64 y) => (int32[4] z) { z = Pow(x, y) }")
    assert_matches(given, {"x": x, "y": y})
    assert_matches(parse("g (int32[4] x) => (int32[4] z) { z = Pow(x, y) }", y=y), {"x": x})


@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 1.0), (1.0, 2.0), (1.0, 1.0)])
def test_a_scaled_product_of_integers_keeps_its_digits(alpha, beta):
    a, c = np.int32([[30001, 3], [1, 2]]), np.int32([2**24 + 1, 1])
    node = f"Gemm<alpha = {alpha}, beta = {beta}>(a, a, c)"
    model = uop.onnx.load(parse(f"g (int32[2, 2] a) => (y) {{ y = {node} }}", c=c), device="interp")
    wanted = (alpha * (a @ a) + beta * c).astype(np.int32)
    np.testing.assert_array_equal(model(a=a)["y"].numpy(), wanted, strict=True)
