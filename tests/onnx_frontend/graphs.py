"""Small models from ONNX's text syntax, and what ONNX Runtime makes of them."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import uop


def parse(text, opset=20, **initializers):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items()
    )
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def reference(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, inputs)


def assert_matches(proto, *calls, device="interp"):
    """Loads the model once, and compares each call with ONNX Runtime's."""
    model = uop.onnx.load(proto, device=device)
    for inputs in calls:
        for got, wanted in zip(model(inputs).values(), reference(proto, inputs), strict=True):
            np.testing.assert_allclose(got.numpy(), wanted, rtol=2e-5, atol=2e-6, strict=True)
    return model
