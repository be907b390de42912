"""Checkpoints: nested state, exact resumption, interrupted saves, and PyTorch users' files."""

import errno
import json
import math
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import uop
import uop.nn.functional as F
from uop import nn, optim


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.safetensors"


def test_python_values_come_back_with_their_types(path):
    state = {
        "numbers": [0.1, -0.0, math.inf, math.nan, 2**100, True, 1, 1.0],
        3: {"3": None, 3: ("tuple", [], (), {})},
        "tensor": "\ud800名",
        "generator": np.random.default_rng(0).bit_generator.state,
    }
    uop.save(state, path)
    assert repr(uop.load(path)) == repr(state)


def test_nested_tensors_keep_their_ties_and_other_tools_can_read_them(path):
    tied, order = uop.arange(4), np.arange(6, dtype=">i2").reshape(2, 3).T
    uop.save({"a": {"b": tied, "c": [tied, tied[1:]]}, "a.b": tied + 1, "order": order}, path)
    found = uop.load(path)
    assert found["a"]["b"] is found["a"]["c"][0]
    assert (found["a"]["c"][1].tolist(), found["a.b"].tolist()) == ([1, 2, 3], [1, 2, 3, 4])
    assert isinstance(found["order"], np.ndarray) and (found["order"] == order).all()
    assert safetensors.numpy.load_file(path).keys() == {"a.b", "a.c.1", "a.b'", "order"}
    kept = uop.load(path, keep=lambda name: name == "a.c.0")
    assert (list(kept), list(kept["a"]), kept["a"]["c"][1]) == (["a"], ["c"], None)
    assert kept["a"]["c"][0].tolist() == [0, 1, 2, 3]


def test_state_that_cannot_be_saved_is_named_and_the_file_is_kept(path):
    uop.save({"step": 1}, path)
    with pytest.raises(TypeError, match=r"'run\.0' is a Linear\. Save its \.state_dict"):
        uop.save({"run": [nn.Linear(1, 1)]}, path)
    endless = {}
    endless["again"] = endless
    with pytest.raises(ValueError, match="contains itself"):
        uop.save(endless, path)
    assert uop.load(path) == {"step": 1}


@pytest.mark.parametrize("outline", ["", "[]", '{"dict": [["x", {"tensor": "y"}]]}', '{"set": 1}'])
def test_a_damaged_outline_is_refused(path, outline):
    safetensors.numpy.save_file({}, path, {"uop_format_version": "2", "uop_outline": outline})
    with pytest.raises(uop.FileFormatError, match="its outline"):
        uop.load(path)


class Run:
    def __init__(self, seed, staged):
        uop.random.seed(seed)
        layers = [nn.Embedding(6, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 6)]
        model = nn.Sequential(*layers)
        model[3].weight = model[0].weight
        optimizer = optim.AdamW(model.parameters())
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 8)
        self.parts = {"model": model, "optimizer": optimizer, "schedule": schedule}

        def step():
            tokens = uop.random.randint(0, 6, 16)
            optimizer.zero_grad()
            F.cross_entropy(model(tokens), (tokens + 1) % 6).backward()
            optimizer.step()

        self.step = staged(step)

    def train(self, steps):
        for _ in range(steps):
            self.step()
            self.parts["schedule"].step()

    def save(self, path):
        state = {name: part.state_dict() for name, part in self.parts.items()}
        uop.save(state | {"random": uop.random.get_state()}, path)

    def load(self, path):
        state = uop.load(path)
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        uop.random.set_state(state["random"])


@pytest.mark.parametrize("staged", [uop.jit, lambda step: step], ids=["jit", "eager"])
def test_a_resumed_run_ends_with_the_same_bits(tmp_path, staged):
    first = Run(0, staged)
    first.train(3)
    first.save(tmp_path / "half")
    first.train(4)
    first.save(tmp_path / "whole")
    assert (tmp_path / "half").read_bytes() != (tmp_path / "whole").read_bytes()
    for resumed in (Run(1, staged), first):  # The second has a trace already.
        resumed.load(tmp_path / "half")
        resumed.train(4)
        resumed.save(tmp_path / "resumed")
        assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_random_state_waits_for_a_device_that_has_not_drawn():
    uop.random.seed(0)
    state = {"seed": 5, "devices": {"elsewhere": (1, 2)}}
    uop.random.set_state(state)
    assert uop.random.get_state()["devices"]["elsewhere"] == (1, 2)
    drawn = uop.random.uniform(3).tolist()
    uop.random.seed(5)
    assert drawn == uop.random.uniform(3).tolist()


def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(path):
    uop.save({"step": 1}, path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # Writes fail as on a full disk.
    try:
        with pytest.raises(OSError, match=path.name) as error:
            uop.save({"step": 2, "x": np.zeros(10_000)}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error.value.errno == errno.EFBIG
    assert (uop.load(path), list(path.parent.iterdir())) == ({"step": 1}, [path])


KILLED_WHILE_WRITING = """
import resource, signal, sys, numpy, uop
save = uop.save
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
save({"step": 2, "x": numpy.zeros(10_000)}, sys.argv[1])
"""


def test_a_kill_in_the_middle_of_a_save_leaves_the_earlier_file(path):
    uop.save({"step": 1}, path)
    child = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, path], check=False)
    assert child.returncode == -signal.SIGXFSZ
    assert [other.stat().st_size for other in path.parent.glob(".uop-*")] == [4096]
    assert uop.load(path) == {"step": 1}


def tied_model(nn):
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 5))
    model[2].weight = model[0].weight
    return model


def assert_loads(source, theirs):
    ours = tied_model(nn)
    ours.load_state_dict(uop.load(source))
    assert ours[2].weight is ours[0].weight and ours[0].weight.dtype == uop.float32
    for name, tensor in theirs.state_dict().items():
        assert ours.state_dict()[name].tolist() == tensor.tolist()


def test_a_bfloat16_file_that_dropped_a_tied_weight_loads(path):
    theirs = tied_model(torch.nn).bfloat16()
    safetensors.torch.save_model(theirs, path)
    assert "2.weight" not in uop.load(path)
    assert_loads(path, theirs)
    assert_loads(path.parent, theirs)


@pytest.fixture
def sharded(tmp_path):
    from huggingface_hub import save_torch_model

    theirs = tied_model(torch.nn).bfloat16()
    save_torch_model(theirs, tmp_path, max_shard_size=40)
    return tmp_path / "model.safetensors.index.json", theirs


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_load_by_their_index_or_their_folder(sharded, encoding):
    index, theirs = sharded
    index.write_text(index.read_text(), encoding)
    assert_loads(index, theirs)
    assert_loads(index.parent, theirs)
    assert list(uop.load(index, keep=lambda name: name == "2.bias")) == ["2.bias"]


def test_a_broken_set_of_shards_is_explained(sharded):
    index, _ = sharded
    places = json.loads(index.read_text())["weight_map"]
    for weight_map, error, message in [
        (places | {"a": "gone", "b": "too"}, FileNotFoundError, "missing: 'gone', 'too'"),
        (places | {"a": places["2.bias"]}, uop.FileFormatError, "that its index names: 'a'"),
        ({"a": "../model.safetensors"}, uop.FileFormatError, "no file in its folder"),
        ([], uop.FileFormatError, "weight_map"),
    ]:
        index.write_text(json.dumps({"weight_map": weight_map}))
        with pytest.raises(error, match=message):
            uop.load(index)
    index.unlink()
    with pytest.raises(uop.FileFormatError, match="Name one, or an index"):
        uop.load(index.parent)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pickle_is_refused_with_the_way_to_convert_it(tmp_path, is_zip):
    path = tmp_path / "pytorch_model.bin"
    torch.save({"x": torch.ones(2)}, path, _use_new_zipfile_serialization=is_zip)
    for source in (path, tmp_path):
        with pytest.raises(uop.FileFormatError, match=r"is a pickle.*save_file"):
            uop.load(source)
