"""Models whose attributes, sizes or external data are damaged give only uop's own errors."""

import copy

import numpy as np
import onnx
import pytest

import uop
from limits.mutations import NUMBERS, WORDS, outcomes, rounds
from onnx_frontend.graphs import normal, parse
from uop.errors import UopError

NODES = [
    "Conv<strides = [1, 2], pads = [1, 0, 1, 0], dilations = [1, 1], group = 1>(x, w)",
    "ConvTranspose<strides = [2, 1], output_padding = [1, 0], pads = [0, 0, 1, 1]>(x, w)",
    "MaxPool<kernel_shape = [2, 2], strides = [2, 1], pads = [0, 0, 1, 1], ceil_mode = 1>(x)",
    'AveragePool<kernel_shape = [2, 2], dilations = [1, 2], auto_pad = "SAME_UPPER">(x)',
    "Transpose<perm = [0, 2, 3, 1]>(x)",
    "Concat<axis = 1>(x, x)",
    "Flatten<axis = 2>(x)",
    "ArgMax<axis = 2, keepdims = 0, select_last_index = 1>(x)",
    "Cast<to = 7>(x)",
    "Split<axis = 1, num_outputs = 1>(x)",
    'DepthToSpace<blocksize = 1, mode = "CRD">(x)',
    "SpaceToDepth<blocksize = 2>(x)",
    "LRN<size = 3>(x)",
    'Einsum<equation = "abcd,bbef->ace">(x, w)',
    "LayerNormalization<axis = 3, stash_type = 1>(x, v)",
    "RandomUniform<shape = [2, 3], dtype = 1>()",
    "HannWindow<periodic = 0, output_datatype = 1>(n)",
    'Pad<mode = "reflect">(x, pads)',
    "Tile(x, sizes)",
    "Expand(x, sizes)",
    "Reshape<allowzero = 1>(x, sizes)",
    'Resize<mode = "linear", antialias = 1>(x, , , sizes)',
    "Range(n, n, n)",
]
CONSTANTS = {
    "w": normal(2, 2, 2, 2),
    "v": normal(4),
    "n": 4,
    "sizes": [1, 2, 4, 4],
    "pads": [0] * 8,
}


def damage(proto, rng):
    (node,) = proto.graph.node
    integers = [x for x in proto.graph.initializer if x.name in node.input and x.data_type == 7]
    part = rng.choice([*node.attribute, *integers])
    if isinstance(part, onnx.TensorProto):
        values = np.frombuffer(part.raw_data, np.int64).copy()
        values[rng.randrange(len(values))] = rng.choice(NUMBERS)
        part.raw_data = values.tobytes()
    elif part.ints:
        place = rng.randrange(len(part.ints))
        part.ints[place : place + 1] = rng.choices(NUMBERS, k=rng.choice([0, 1, 1, 1, 2]))
    elif part.s:
        part.s = rng.choice(WORDS).encode()
    else:
        part.i = rng.choice(NUMBERS)


@rounds
def test_awkward_attributes_and_sizes_build_a_graph_or_are_refused(rounds):
    protos = [parse(f"g (float[1, 2, 4, 4] x) => (y) {{ y = {x} }}", **CONSTANTS) for x in NODES]
    x = uop.asarray(normal(1, 2, 4, 4), device="interp")

    class Traced(BaseException):
        """Ends a trace before it runs, since a sound model may ask for any amount of work."""

    def trace(model, x):
        model(x=x)
        raise Traced

    def run(proto):
        with pytest.raises(Traced):
            uop.jit(trace, static=("model",))(uop.onnx.load(proto, device="interp"), x)

    def attempt(rng):
        damage(proto := copy.deepcopy(rng.choice(protos)), rng)
        try:
            run(proto)
        except BaseException as error:
            error.add_note(str(proto.graph.node[0]))
            raise

    for proto in protos:
        run(proto)
    assert outcomes(300 * rounds, attempt, UopError) > 20


@rounds
def test_damaged_external_data_gives_its_bytes_or_is_refused(tmp_path, rounds):
    path, weight = tmp_path / "model.onnx", np.arange(1, 7, dtype=np.uint8).reshape(2, 3)
    proto = parse("g () => (y) { y = Identity(w) }", w=weight)
    onnx.save(proto, path, save_as_external_data=True, location="w.bin", size_threshold=0)

    def attempt(rng):
        damaged = copy.deepcopy(proto)
        (tensor,) = damaged.graph.initializer
        if (choice := rng.randrange(4)) == 0:
            tensor.dims[:] = rng.choices(NUMBERS, k=rng.choice([0, 1, 2, 3, 70]))
            del tensor.external_data[rng.choice([2, 3]) :]
        elif choice == 1:
            tensor.data_type = rng.randrange(-1, 32)
        else:
            setattr(
                rng.choice(tensor.external_data), rng.choice(["key", "value"]), rng.choice(WORDS)
            )
        path.write_bytes(damaged.SerializeToString())
        result = uop.onnx.load(path, device="interp")()["y"]
        assert result.shape == tuple(tensor.dims)
        if tensor.data_type == onnx.TensorProto.UINT8:
            assert result.numpy().tobytes() in weight.tobytes()

    assert outcomes(200 * rounds, attempt, UopError) > 5
