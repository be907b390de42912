"""Each version of each operator is covered. The node tests have only the newest."""

import numpy as np
import pytest
from onnx import defs, helper

from onnx_frontend.graphs import assert_matches, normal, parse
from uop_onnx.registry import find_rule

OF_STRINGS = {
    *("ImageDecoder", "RegexFullMatch", "StringConcat"),
    *("StringNormalizer", "StringSplit", "TfIdfVectorizer"),
}
RESPELLED = {("GridSample", "mode")}
"""Its default `bilinear` was renamed `linear`."""


@pytest.mark.parametrize("version", range(13, defs.onnx_opset_version() + 1))
def test_every_operator_has_a_definition_or_a_rule_with_the_standards_defaults(version):
    names = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    for name in sorted(names - OF_STRINGS - {"Constant"}):
        if not defs.has(name, version, ""):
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
