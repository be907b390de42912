"""`uop run` and `uop bench`, on good and bad files."""

import json
import re
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import uop
from uop import catalog
from uop.runtime.profile import Profile, Record
from uop_tools import bench
from uop_tools.array_files import read_npy, read_npz
from uop_tools.limits import Limits

WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
X = np.array([[1, 2, 3], [-1, 0, 2]], np.float32)
BIAS = np.array([1, -9, 0, 2], np.float32)


def value(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def save(path, nodes, inputs, outputs, weights=()):
    graph = helper.make_graph(nodes, "model", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("shop", 1)]
    path.write_bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())
    return path


@pytest.fixture
def model(folder, monkeypatch):
    """Its outputs are `x @ WEIGHT`, with a name that `np.savez` cannot take, and that plus `b`."""
    monkeypatch.chdir(folder)
    np.save("x é.npy", X)
    np.save("b.npy", BIAS)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["file"]),
        helper.make_node("Add", ["file", "b"], ["y"]),
    ]
    inputs = [value("x", ["batch", 3]), value("b", [4])]
    outputs = [value("file", ["batch", 4]), value("y", ["batch", 4])]
    weights = [numpy_helper.from_array(WEIGHT, "w")]
    return save(folder / "le modèle.onnx", nodes, inputs, outputs, weights)


def assert_refused(outcome, *words):
    assert outcome.status == 1 and outcome.err.startswith("uop ")
    assert all(word in outcome.err for word in words), outcome.err


@pytest.mark.parametrize(
    "inputs", [["x é.npy", "b.npy"], ["b=b.npy", "x=x é.npy"], ["b.npy", "x.npz"]], ids=str
)
def test_inputs_go_by_place_or_by_name_and_outputs_by_name(command, model, inputs):
    np.savez_compressed("x.npz", x=np.asfortranarray(X).astype(">f8"))
    status, out, _ = command("run", model, "-o", "résultat.npz", *inputs)
    assert status == 0 and re.search(r"y +float32\[2, 4\] +3\.0 -1\.0 14\.0", out)
    with np.load("résultat.npz") as outputs:
        assert list(outputs) == ["file", "y"]
        np.testing.assert_array_equal(outputs["y"], X @ WEIGHT + BIAS)


def test_one_output_goes_to_a_npy_file_and_its_name_stays_text(command, model, folder):
    name = 'y"\x1b[2J\n*/ }'
    nodes = [helper.make_node("Cast", ["x"], [name], name, to=TensorProto.BFLOAT16)]
    outputs = [value(name, [2, 3], TensorProto.BFLOAT16)]
    path = save(folder / "cast.onnx", nodes, [value("x", [2, 3])], outputs)
    with uop.profile() as records:
        status, out, _ = command("run", path, "x é.npy", "-o", "y.npy")
    assert status == 0 and "\x1b" not in out and r"\x1b[2J\n*/" in out
    np.testing.assert_array_equal(np.load("y.npy"), X, strict=True)
    assert records.launches and not any("[2J" in launch.source for launch in records.launches)


@pytest.mark.parametrize("name", ["a\0b", "a" * 2**16], ids=["nul", "long"])
def test_a_name_that_an_archive_would_change_is_refused(command, model, folder, name):
    nodes = [helper.make_node("Neg", ["x"], [name])]
    path = save(folder / "m.onnx", nodes, [value("x", [2, 3])], [value(name, [2, 3])])
    assert_refused(command("run", path, "x é.npy", "-o", "y.npz"), "cannot hold the name")
    assert not (folder / "y.npz").exists()


def test_a_sequence_is_given_by_its_items_and_an_initializer_by_its_name(command, model, folder):
    nodes = [
        helper.make_node("ConcatFromSequence", ["s"], ["rows"], axis=0),
        helper.make_node("Mul", ["rows", "k"], ["y"]),
    ]
    inputs = [helper.make_tensor_sequence_value_info("s", TensorProto.FLOAT, None), value("k", [])]
    weights = [numpy_helper.from_array(np.float32(1), "k")]
    path = save(folder / "m.onnx", nodes, inputs, [value("y", None)], weights)
    np.savez("in.npz", **{"s.1": -X, "s.0": X, "k": np.float32(3)})
    assert command("run", path, "in.npz", "-o", "y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), np.concatenate([3 * X, -3 * X]))
    assert_refused(command("run", path, "x é.npy"), "s.0=FILE.npy")
    assert_refused(command("bench", path), "s.0=FILE.npy")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["x é.npy"], ["'b'"]),
        (["b.npy", "b.npy"], ["'x'", "4"]),
        (["x é.npy", "b.npy", "z=b.npy"], ["'z'"]),
        (["x é.npy", "b.npy", "b.npy"], ["no input is left"]),
        (["b=b.npy", "b=b.npy"], ["'b' is given twice"]),
        (["absent.npy"], ["cannot read 'absent.npy'"]),
        (["x é.npy", "b.npy", "--device", "abacus"], ["no device 'abacus'"]),
        (["x é.npy", "b.npy", "-o", "y.npy"], ["'file', 'y'", ".npz"]),
        (["x é.npy", "b.npy", "-o", "y.txt"], [".npy or .npz"]),
        (["x é.npy", "b.npy", "-o", "absent/y.npz"], ["no folder"]),
        (["x é.npy", "b.npy", "-o", "b.npy"], ["also an input"]),
    ],
    ids=str,
)
def test_bad_arguments_are_refused_and_no_file_changes(command, model, folder, arguments, words):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert_refused(command("run", model, *arguments), *words)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("verb", ["run", "bench"])
def test_a_model_that_is_absent_truncated_or_unsupported_is_refused(command, model, folder, verb):
    assert_refused(command(verb, "absent.onnx"), "absent.onnx")
    assert_refused(command(verb, folder), folder.name)
    model.write_bytes(model.read_bytes()[:60])
    assert_refused(command(verb, model), model.name)
    nodes = [
        helper.make_node("Knead", ["x"], ["dough"], domain="shop"),
        helper.make_node("Bake", ["dough"], ["y"], domain="shop"),
    ]
    save(model, nodes, [value("x", [1])], [value("y", [1])])
    assert_refused(command(verb, model), "Knead", "Bake")


@pytest.mark.parametrize("location", ["absent.bin", "../outside.bin"])
def test_external_data_that_is_missing_or_outside_is_refused(command, model, folder, location):
    (folder.parent / "outside.bin").write_bytes(WEIGHT.tobytes())
    proto = onnx.load(model)
    weight = proto.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    model.write_bytes(proto.SerializeToString())
    assert_refused(command("run", model, "x é.npy", "b.npy"), location)


def test_a_fault_that_the_data_causes_is_one_message(command, model):
    nodes = [helper.make_node("Gather", ["b", "at"], ["y"])]
    save(model, nodes, [value("b", [4]), value("at", [1], TensorProto.INT64)], [value("y", [1])])
    np.save("at.npy", [9])
    assert_refused(command("run", model, "b.npy", "at.npy"), "IndexError")


def declare(path, shape, descr="<f4"):
    with path.open("wb") as file:
        header = {"descr": descr, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(8))


@pytest.mark.parametrize(
    ("shape", "descr", "problem"),
    [
        ((2**50,), "<f4", f"{2**52} bytes, and holds 8"),
        ((3,), "<f4", "12 bytes, and holds 8"),
        ((-1,), "<f4", "declares the shape"),
        ((1,), "|O", "holds object"),
    ],
)
def test_an_array_is_checked_before_it_is_allocated(folder, shape, descr, problem):
    declare(folder / "a.npy", shape, descr)
    with zipfile.ZipFile(folder / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(folder / "a.npy", "a.npy")
    for read, name in ((read_npy, "a.npy"), (read_npz, "a.npz")):
        with pytest.raises(uop.FileFormatError, match=problem):
            read(folder / name)


def test_a_file_that_is_cut_anywhere_is_refused(folder):
    np.save(folder / "a.npy", X)
    np.savez_compressed(folder / "a.npz", a=X)
    for read, path in ((read_npy, folder / "a.npy"), (read_npz, folder / "a.npz")):
        whole = path.read_bytes()
        for length in range(len(whole)):
            path.write_bytes(whole[:length])
            with pytest.raises(uop.FileFormatError, match=path.name):
                read(path)


@pytest.mark.parametrize("array", [np.float16(3), np.zeros((0, 2), bool), np.arange(50_000)])
def test_arrays_of_any_size_are_read_as_numpy_wrote_them(folder, array):
    np.save(folder / "a.npy", array)
    np.savez_compressed(folder / "a.npz", a=array)
    for found in (read_npy(folder / "a.npy"), read_npz(folder / "a.npz")["a"]):
        np.testing.assert_array_equal(found, array, strict=True)


@pytest.mark.parametrize("verb", ["run", "bench"])
def test_without_the_frontend_the_message_says_what_to_install(command, monkeypatch, verb):
    monkeypatch.setattr(catalog.Package, "is_installed", lambda self: self.module != "uop_onnx")
    assert_refused(command(verb, "model.onnx"), 'pip install ".[onnx]"')


def test_bench_makes_up_the_inputs_that_are_not_given(command, model, folder, monkeypatch):
    monkeypatch.setattr(bench, "measure_limits", lambda: Limits(50e9, 10e9))
    arguments = "b=b.npy", "--size", "batch=5", "--runs", "3", "--trace", "trace.json"
    status, out, _ = command("bench", model, *arguments)
    assert status == 0
    assert "input b: float32[4]\ninput x: float32[5, 3], made up\n" in out
    assert "limits: 50.0 GFLOP/s, 10.0 GB/s" in out and re.search(r"dot_5_4\w* +memory +1 ", out)
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"].startswith("dot_5_4") for event in events) == 3
    assert_refused(command("bench", model, "--size", "length=5"), "'length'", "'batch'")


def test_bench_holds_each_kernel_against_the_roof_that_binds_it():
    multiply = Record("multiply", "cpu", 0.03, 15 * 10**8, 3 * 10**6, "a")
    copy = Record("copy", "cpu", 0.01, 0, 8 * 10**7, "b")
    report = bench.report(Profile([multiply, copy] * 2), 2, Limits(100e9, 10e9))
    assert [" ".join(line.split()) for line in report.splitlines()[1:]] == [
        "multiply compute 1 30.00 ms 75% 50.0 0.1 50%",
        "copy memory 1 10.00 ms 25% - 8.0 80%",
        "all 2 kernels 2 40.00 ms 100% 37.5 2.1 57%",
    ]
