"""Models that PyTorch exports, and one from the hub, agree with ONNX Runtime."""

import importlib

import pytest

import uop
from support.manuals import CHECKOUT


@pytest.fixture
def zoo(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    return importlib.import_module("onnx_models")


def assert_agrees_and_compiles_once_for_a_size(zoo, path, first, second):
    model, session = uop.onnx.load(path), zoo.open_session(path, threads=1)
    compiles = []
    for inputs in (first, second, first, second):
        with uop.profile() as profile:
            zoo.check(model, session, inputs)
        compiles.append(len(profile.compiles))
    assert compiles[2:] == [0, 0]
    return profile


def test_a_small_bert_agrees_and_its_attention_is_one_kernel(zoo, tmp_path):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    path = zoo.export_bert(tmp_path / "b.onnx", vocab_size=1000, num_hidden_layers=1, **sizes)
    calls = zoo.tokens(1, 7), zoo.tokens(2, 200)
    profile = assert_agrees_and_compiles_once_for_a_size(zoo, path, *calls)
    scores = 2 * 2 * 200 * 200 * 4
    assert max(launch.bytes for launch in profile.launches) < scores


@pytest.mark.slow
def test_lengths_that_keep_changing_stop_compiling(zoo, tmp_path):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    path = tmp_path / "b.onnx"
    zoo.export_bert(path, dynamo=False, vocab_size=1000, num_hidden_layers=1, **sizes)
    model, session = uop.onnx.load(path), zoo.open_session(path, threads=1)
    compiles = []
    for length in (20, 31, 45, 22, 37, 50, 29, 41, 63):
        with uop.profile() as profile:
            zoo.check(model, session, zoo.tokens(3, length))
        compiles.append(len(profile.compiles))
    assert compiles[-3:] == [0, 0, 0], compiles


def test_a_small_resnet_agrees(zoo, tmp_path):
    sizes = {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]}
    path = zoo.export_resnet(tmp_path / "r.onnx", dynamo=False, side=32, **sizes)
    assert_agrees_and_compiles_once_for_a_size(zoo, path, zoo.images(1, 32), zoo.images(3, 32))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "bert", "resnet50"])
def test_a_full_model_agrees(zoo, name):
    calls = (
        [zoo.images(1), zoo.images(2)]
        if name == "resnet50"
        else [zoo.tokens(1, 128), zoo.tokens(3, 45)]
    )
    assert_agrees_and_compiles_once_for_a_size(zoo, zoo.model_file(name), *calls)
