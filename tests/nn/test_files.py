"""safetensors files: interchange with the reference library, and files that are damaged."""

import json
import re

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import uop
from support.numpy_dtypes import DTYPES
from uop_conformance.comparisons import assert_same
from uop_conformance.samples import counting

ARRAYS = {dtype.name: counting(1, 3).astype(dtype) for dtype in DTYPES}
ARRAYS |= {"scalar": np.array(-0.0), "empty": counting(2, 0), "名前": counting(2, 3)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_the_library_reads_what_uop_saves(device, path):
    uop.save({name: uop.asarray(array.T).T for name, array in ARRAYS.items()}, path)
    found = safetensors.torch.load_file(path)
    assert found.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        assert (found[name].dtype, found[name].shape) == (
            getattr(torch, array.dtype.name),
            array.shape,
        )
        assert found[name].tolist() == array.astype(np.float64).tolist()
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == {"uop_format_version": "1"}


def test_uop_reads_what_the_library_saves(device, path):
    theirs = {
        name: torch.tensor(array.astype(np.float64)).to(getattr(torch, array.dtype.name))
        for name, array in ARRAYS.items()
    }
    safetensors.torch.save_file(theirs, path, {"format": "pt"})
    found = uop.load(path)
    assert found.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        assert found[name].device == device
        assert_same(found[name], array, name)


def test_load_keeps_the_order_and_can_leave_tensors_out(path):
    uop.save({"c": uop.ones(1, uop.int8), "b": uop.ones(2), "a": uop.ones(3)}, path)
    assert list(uop.load(path)) == ["c", "b", "a"]
    assert list(uop.load(path, keep=lambda name: name != "b")) == ["c", "a"]


def test_loaded_tensors_do_not_depend_on_the_file(path):
    uop.save({"x": uop.arange(3)}, path)
    x = uop.load(path)["x"]
    x += 1
    assert uop.load(path)["x"].tolist() == [0, 1, 2]
    path.write_bytes(b"")
    assert x.tolist() == [1, 2, 3]


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path):
    uop.save({"x": uop.arange(3)}, path)
    with pytest.raises(IndexError):
        uop.save({"x": uop.arange(3)[uop.asarray([7])]}, path)
    assert uop.load(path)["x"].tolist() == [0, 1, 2]
    assert list(path.parent.iterdir()) == [path]


def test_a_missing_file_or_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        uop.load(path)
    with pytest.raises(FileNotFoundError, match="absent/x'"):
        uop.save({}, path.parent / "absent" / "x")


def test_a_file_cut_at_any_byte_is_refused(path):
    uop.save({"x": uop.arange(3)}, path)
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(uop.FileFormatError, match=f"{path.name}: it is truncated"):
            uop.load(path)


def contents(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


MALFORMED = {
    "no safetensors file": b"version https://git-lfs.github.com/spec/v1\n",
    "not valid JSON": contents(b'{"x": \xff}'),
    "JSON list, not an object": contents([]),
    "names 'x' twice": contents(b'{"x": 1, "x": 2}'),
    "metadata is not an object of strings": contents({"__metadata__": {"a": 1}}),
    "format version is '3'": contents({"__metadata__": {"uop_format_version": "3"}}),
    "lacks a dtype": contents({"x": {"shape": [2]}}),
    "dtype 'F8_E4M3'": contents({"x": entry("F8_E4M3")}),
    "invalid shape [-1, -2]": contents({"x": entry(shape=(-1, -2))}),
    "invalid shape [2.0]": contents({"x": entry(shape=(2.0,))}),
    "invalid data_offsets [8]": contents({"x": entry(offsets=(8,))}),
    "takes 12 bytes": contents({"x": entry(shape=(3,))}),
    "describes 1099511627776 bytes": contents({"x": entry("U8", (2**40,), (0, 2**40))}),
    "'y' overlaps": contents({"x": entry(), "y": entry(offsets=(4, 12))}, bytes(12)),
    "follows a gap": contents({"x": entry(offsets=(4, 12))}, bytes(12)),
    "bytes after its last tensor": contents({"x": entry()}, bytes(9)),
    "other than 0 and 1": contents({"x": entry("BOOL", (8,))}, bytes(range(8))),
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_a_malformed_file_is_refused_with_its_name_and_the_cause(path, cause):
    path.write_bytes(MALFORMED[cause])
    with pytest.raises(uop.FileFormatError, match=f"{path.name}: .*{re.escape(cause)}"):
        uop.load(path)


def test_load_refuses_a_placement_that_does_not_fit_the_file(tmp_path):
    path, pair = tmp_path / "model.safetensors", ["cpu:0", "cpu:1"]
    uop.save({"layer": {"weight": uop.ones((3, 2))}}, path)
    loaded = uop.load(path, devices=pair, axes={"*.weight": -1})["layer"]["weight"]
    assert [part.tolist() for part in loaded.shards().values()] == [[[1.0]] * 3] * 2
    with pytest.raises(uop.AxisError, match=r"'layer\.weight'.* axis 2 .* shape \(3, 2\)"):
        uop.load(path, devices=pair, axes={"*.weight": 2})
    with pytest.raises(ValueError, match=r"named like '\*\.wieght'\. Some are: 'layer\.weight'"):
        uop.load(path, devices=pair, axes={"*.wieght": 0})
    with pytest.raises(TypeError, match="not both"):
        uop.load(path, device="cpu", devices=pair)
