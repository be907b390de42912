"""Each version of each operator is covered. The node tests have only the newest."""

import numpy as np
import pytest
from onnx import defs, helper

import uop
from onnx_frontend.graphs import assert_matches, normal, parse
from uop_onnx.registry import find_rule
from uop_onnx.support import OLDEST_OPSET

OF_STRINGS = {
    *("ImageDecoder", "RegexFullMatch", "StringConcat"),
    *("StringNormalizer", "StringSplit", "TfIdfVectorizer"),
}
RESPELLED = {("GridSample", "mode")}
"""Its default `bilinear` was renamed `linear`."""


@pytest.mark.parametrize("version", range(OLDEST_OPSET, defs.onnx_opset_version() + 1))
def test_every_operator_has_a_definition_or_a_rule_with_the_standards_defaults(version):
    names = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    for name in sorted(names - OF_STRINGS - {"Constant"}):
        if not defs.has(name, version, "") or (name, version) == ("Scan", 8):
            continue
        schema, rule = defs.get_schema(name, version), find_rule(name, version)
        if rule is None:
            versions = schema.context_dependent_function_opset_versions
            assert versions or schema.function_opset_versions, name
            continue
        for key, attribute in schema.attributes.items():
            ours = rule.signature.parameters[key].default
            if attribute.default_value.type and ours is not None and (name, key) not in RESPELLED:
                theirs = helper.get_attribute_value(attribute.default_value)
                is_text = isinstance(theirs, bytes)
                assert ours == (theirs.decode() if is_text else pytest.approx(theirs)), (name, key)


@pytest.mark.parametrize("opset", [11, 13, 20])
@pytest.mark.parametrize(
    "node",
    [
        "DepthToSpace<blocksize = 2>",
        'DepthToSpace<blocksize = 2, mode = "CRD">',
        "SpaceToDepth<blocksize = 2>",
    ],
)
def test_blocks_move_between_depth_and_space(opset, node):
    proto = parse(f"g (float[n, 12, 4, 6] x) => (y) {{ y = {node}(x) }}", opset)
    assert_matches(proto, {"x": normal(2, 12, 4, 6)}, {"x": np.zeros((0, 12, 4, 6), np.float32)})


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "BatchNormalization(x, each, each, each, each)"),
        (7, "BatchNormalization<spatial = 0>(x, all, all, all, all)"),
        (7, "ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1]>(x, w)"),
        (7, 'ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w)'),
        (10, "ConvTranspose<strides = [2, 2], output_shape = [10, 14]>(x, w)"),
        (7, "Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
        (7, 'Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)'),
        (10, "Resize(x, scales)"),
        (10, 'Resize<mode = "linear">(x, scales)'),
    ],
)
def test_the_oldest_forms_of_operators_run(opset, node):
    given = {"each": normal(2) ** 2, "all": normal(2, 5, 7) ** 2, "w": normal(2, 3, 3, 3)}
    given["scales"] = np.float32([1, 1, 0.75, 2.5])
    proto = parse(f"g (float[n, 2, 5, 7] x) => (y) {{ y = {node} }}", opset, **given)
    assert_matches(proto, {"x": normal(3, 2, 5, 7)})


def test_a_domain_that_is_imported_twice_has_its_higher_version():
    proto = parse("g (float[2, 3, 4] x) => (y) { y = Softmax(x) }", 13)
    proto.opset_import.append(helper.make_opsetid("ai.onnx", 11))
    (y,) = uop.onnx.load(proto, device="interp")(x=np.zeros((2, 3, 4), np.float32)).values()
    assert (y.numpy() == 1 / 4).all()  # Until 13, a line was all of the last two axes.


def test_limits_with_an_axis_leave_a_clipped_scalar_a_scalar():
    limits = {"low": np.float32([0]), "high": np.float32([1])}
    proto = parse("g (float x) => (y) { y = Clip(x, low, high) }", **limits)
    assert_matches(proto, {"x": np.array(3, np.float32)})
