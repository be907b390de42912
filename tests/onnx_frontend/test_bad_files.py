"""A model that cannot be run is refused at load, with an error that says why."""

import contextlib
import random
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import uop
from onnx_frontend.graphs import normal, parse
from uop.errors import UopError

WEIGHT = normal(5, 7)
FUNCTION = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'


def product():
    return parse("g (float[5] x) => (float[7] y) { y = MatMul(x, w) }", w=WEIGHT)


def load(source):
    return uop.onnx.load(source, device="interp")


@pytest.fixture
def path(tmp_path):
    """A model whose weight is in `poids é.bin` beside it."""
    file = tmp_path / "mon modèle" / "réseau 1.onnx"
    file.parent.mkdir()
    onnx.save(product(), file, save_as_external_data=True, location="poids é.bin", size_threshold=0)
    return file


def edit(path, dims=None, **fields):
    proto = onnx.load(path, load_external_data=False)
    (weight,) = proto.graph.initializer
    weight.dims[:] = dims or list(weight.dims)
    for entry in weight.external_data:
        entry.value = str(fields.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())


def assert_runs(path):
    np.testing.assert_allclose(load(path)(x=np.ones(5))["y"].numpy(), WEIGHT.sum(0), atol=1e-6)


def test_external_data_is_read_from_a_path_with_spaces_and_accents(path):
    assert_runs(str(path))


def test_external_data_is_read_through_the_links_of_a_cache(path, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(list(path.parent.iterdir())):
        file.symlink_to(file.rename(tmp_path / "blobs" / str(number)))
    assert_runs(path)


def test_packed_external_data_is_read(tmp_path):
    weight = np.arange(-8, 7).astype(ml_dtypes.int4)
    proto = parse("g () => (y) { y = Cast<to = 1>(w) }", 21, w=weight)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert load(tmp_path / "m.onnx")()["y"].tolist() == list(range(-8, 7))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(path, tmp_path, way):
    outside = (path.parent / "poids é.bin").rename(tmp_path / "other.bin")
    (path.parent / "link").symlink_to(outside)
    edit(path, location={"relative": "../other.bin", "absolute": outside, "link": "link"}[way])
    with pytest.raises(uop.FileFormatError, match="outside the model's folder"):
        load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"location": "gone.bin"}, "missing: put 'gone.bin' in"),
        ({"location": ""}, "missing"),
        ({"location": "a\0b"}, "has the location"),
        ({"offset": 4}, "140 bytes from offset 4 .* has 140"),
        ({"offset": -4}, "from offset -4"),
        ({"length": "many"}, "no integer"),
        ({"length": 8}, "not the size of its data"),
        ({"dims": [-5, -7]}, "declares the shape"),
        ({"dims": [2**20, 2**20], "length": 2**42}, "truncated"),
    ],
)
def test_wrong_external_data_is_refused(path, changes, message):
    edit(path, **changes)
    with pytest.raises(uop.FileFormatError, match=message):
        load(path)


def test_external_data_needs_a_path(path):
    with pytest.raises(uop.FileFormatError, match="by its path"):
        load(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize("code", [TensorProto.FLOAT, TensorProto.INT4, TensorProto.FLOAT8E5M2])
def test_a_size_beyond_the_file_is_refused_before_it_is_allocated(code):
    proto = product()
    proto.graph.initializer[0].dims[:] = [2**15, 2**15]
    proto.graph.initializer[0].data_type = code
    load(product())  # Imports take memory too.
    tracemalloc.start()
    try:
        with pytest.raises(uop.FileFormatError, match="not the size of its data"):
            load(proto)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_huge_constant_is_not_made_at_load():
    text = "g () => (y) { c = ConstantOfShape(shape) y = Slice(c, start, end) }"
    proto = parse(text, shape=[2**20, 2**20], start=[0, 0], end=[1, 2])
    assert uop.onnx.load(proto)()["y"].tolist() == [[0, 0]]


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    proto = product()
    del proto.opset_import[1]
    data, file = proto.SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(data)):
        file.write_bytes(data[:length])
        with pytest.raises(uop.FileFormatError, match=r"cut\.onnx is truncated"):
            load(file)


def test_a_damaged_file_gives_only_errors_of_uop(tmp_path):
    text = f"""g (float[n, 5] x, bool c) => (y) {{
        p = Gemm<alpha = 2.0>(x, w)  k = Constant<value = int64[2] {{-1, 1}}>()  r = Reshape(p, k)
        y = If(c) <then_branch = a () => (t) {{ t = local.F(r) }},
            else_branch = b () => (e) {{ e = Softsign(r) }}>
    }}
    {FUNCTION} F (x) => (y) {{ s = Gelu<approximate = "tanh">(x)  y = Softsign(s) }}"""
    data, file = parse(text, w=WEIGHT[:, :1]).SerializeToString(), tmp_path / "damaged.onnx"
    generator, ran = random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        file.write_bytes(damaged)
        with contextlib.suppress(UopError):
            load(file)(x=normal(2, 5), c=True)
            ran += 1
    assert 0 < ran < 200


def test_all_that_is_unsupported_is_listed():
    text = f"""g (float[2] x, string s, bool c) => (y) {{
        a = local.Odd(x)  b = local.Odd(a)  d = Relu<sharpness = 2>(b)  e = local.Known(d)
        p = Gelu<approximate = "cubic">(e)
        y = If(c) <then_branch = t () => (r) {{ r = ImageDecoder(p) }},
            else_branch = f () => (r) {{ r = Identity(p) }}>
    }}
    {FUNCTION} Known (x) => (y) {{ y = Frobnicate(x) }}"""
    with pytest.raises(uop.UnsupportedError) as caught:
        load(parse(text))
    assert str(caught.value).split(": ")[1].split(", ") == [
        "Frobnicate",
        "Gelu with approximate='cubic'",
        "ImageDecoder",
        "local.Odd (2 times)",
        "tensors of string",
        "the attribute 'sharpness' of Relu",
    ]


def test_a_type_in_an_attribute_and_an_attribute_of_a_definition_are_refused_at_load():
    text = "g (float x) => (y) { s = Cast<to = 8>(x)  n = Cast<to = 1>(s)  y = Softsign<k = 1>(n) }"
    with pytest.raises(uop.UnsupportedError, match="of string, the attribute 'k' of Softsign"):
        load(parse(text))


def test_a_name_that_is_not_text_is_refused(tmp_path):
    data = parse("g (float x) => (QQ) { QQ = Neg(x) }").SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data.replace(b"QQ", b"\xff\xfe"))
    with pytest.raises(uop.FileFormatError, match="not UTF-8"):
        load(tmp_path / "m.onnx")


@pytest.mark.parametrize("opset", [6, 999])
def test_an_operator_set_that_is_too_old_or_too_new_is_refused(opset):
    with pytest.raises(uop.UnsupportedError, match=f"operator set {opset}"):
        load(parse("g (float x) => (y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float x) => (y) { y = Add(x, y) }", "reads 'y', which no earlier node makes"),
        ("g (float x) => (y) { y = Add(x) }", "does not fit its operator"),
        ('g (float x) => (y) { y = ReduceSum<keepdims = "no">(x) }', "must be of the type INT"),
        ("g (float x) => (z) { y = Neg(x) }", "an output reads 'z'"),
        (
            f"g (float x) => (y) {{ y = local.F(x) }} {FUNCTION} F (x) => (y) {{ y = local.F(x) }}",
            "may not call itself",
        ),
    ],
)
def test_a_malformed_graph_is_refused(text, message):
    with pytest.raises(uop.FileFormatError, match=message):
        load(parse(text))
