"""The second promise, for checkpoints. A stored file is never changed: a new format adds files."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import uop
from promises import trainees
from uop_tensor.files.safetensors import VERSIONS

STORED = Path(__file__).with_name("stored")
LEAST_SUBNORMALS = {"float16": -24, "bfloat16": -133, "float32": -149, "float64": -1074}
# From PyTorch 2.13, in runs that were never saved. The file was written after three steps.
# All start from [1, -2] with lr=0.125. SGD has momentum=0.5, Adam betas=(0.5, 0.75) and amsgrad,
# and SGD and AdamW weight_decay=0.25.
WEIGHTS_AFTER_FIVE_STEPS = {
    "SGD": [0.13532, -0.27064],
    "Adam": [0.414711, -1.388094],
    "AdamW": [0.285842, -1.127645],
}
RATES_AFTER_STEPS_FOUR_TO_SIX = {
    "ChainedScheduler": [0.000625, 0.0003125, 1.5625e-05],
    "ConstantLR": [0.5, 1.0, 1.0],
    "CosineAnnealingLR": [0.25, 0.0669873, 0.0],
    "CosineAnnealingWarmRestarts": [0.5, 0.1464466, 1.0],
    "ExponentialLR": [0.0625, 0.03125, 0.015625],
    "LambdaLR": [0.2, 0.1666667, 0.1428571],
    "LinearLR": [0.75, 0.875, 1.0],
    "MultiStepLR": [0.5, 0.25, 0.25],
    "MultiplicativeLR": [0.04166667, 0.008333333, 0.001388889],
    "OneCycleLR": [0.8117457, 0.611262, 0.388742],
    "PolynomialLR": [0.25, 0.140625, 0.0625],
    "ReduceLROnPlateau": [1.0, 0.5, 0.5],
    "SequentialLR": [0.25, 0.125, 0.0625],
    "StepLR": [1.0, 0.5, 0.5],
}


@pytest.fixture(autouse=True)
def _on_the_interpreter():
    with uop.options(device="interp"):
        yield


@pytest.fixture
def training():
    return uop.load(STORED / "checkpoint-2-training.safetensors")


def version_of(path):
    data = path.read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return header["__metadata__"]["uop_format_version"]


def test_each_version_has_a_file_and_each_file_says_its_version(tmp_path):
    stored = {path: version_of(path) for path in STORED.glob("checkpoint-*")}
    assert all(path.name.split("-")[1] == version for path, version in stored.items())
    assert set(stored.values()) == set(VERSIONS)
    for state in ({"x": uop.ones(1)}, {"step": 1}):
        uop.save(state, tmp_path / "new")
        assert version_of(tmp_path / "new") in VERSIONS


def test_a_later_version_is_refused(tmp_path):
    data = (STORED / "checkpoint-2-nested.safetensors").read_bytes()
    (tmp_path / "later").write_bytes(data.replace(b'_version":"2"', b'_version":"9"'))
    with pytest.raises(uop.FileFormatError, match=r"version is '9'.*newer uop"):
        uop.load(tmp_path / "later")


def test_tensors_of_every_dtype_open():
    expected = {
        "bool": ("bool", (3,), [True, False, True]),
        "scalar": ("float32", (), 2.5),
        "empty": ("float32", (0, 3), []),
        "vue.transposée": ("int16", (3, 2), [[0, 3], [1, 4], [2, 5]]),
        "sharded": ("int16", (2, 3), [[0, 1, 2], [3, 4, 5]]),
    }
    for bits in (8, 16, 32, 64):
        expected[f"int{bits}"] = f"int{bits}", (3,), [-(2 ** (bits - 1)), 1, 2 ** (bits - 1) - 1]
        expected[f"uint{bits}"] = f"uint{bits}", (3,), [0, 1, 2**bits - 1]
    for name, exponent in LEAST_SUBNORMALS.items():
        expected[name] = name, (5,), [-0.0, 1.5, -math.inf, math.nan, 2.0**exponent]
    loaded = uop.load(STORED / "checkpoint-1-tensors.safetensors")
    found = {name: repr((x.dtype.name, x.shape, x.tolist())) for name, x in loaded.items()}
    assert found == {name: repr(entry) for name, entry in expected.items()}
    assert {x.dtype for x in loaded.values()} == set(uop.dtypes.TENSOR_DTYPES), "Store the new one."


def test_a_tensor_that_was_sharded_opens_in_other_shards():
    path, devices = STORED / "checkpoint-1-tensors.safetensors", ["interp:0", "interp:1"]
    loaded = uop.load(path, devices=devices, axes={"sharded": 0}, keep="sharded".__eq__)
    assert {k: x.tolist() for k, x in loaded["sharded"].shards().items()} == {
        0: [[0, 1, 2]],
        1: [[3, 4, 5]],
    }


def test_nested_state_opens():
    state = uop.load(STORED / "checkpoint-2-nested.safetensors")
    plain = {"none": None, "flag": True, "big": 2**70, "ratio": 0.1, "limit": -math.inf}
    plain |= {"text": "né\n", 3: [(), (1, [2.0])], "empty": {}}
    assert list(state) == ["plain", "array", "tied", "a.b", "a"]
    assert repr(state["plain"]) == repr(plain)
    assert repr(state["array"]) == "array([[1, 2]], dtype=uint8)"
    assert state["tied"][0] is state["tied"][1] and state["tied"][0].tolist() == [1, 2]
    assert (state["a.b"].tolist(), state["a"]["b"].tolist()) == ([3], [4])


def test_every_kind_of_layer_takes_its_state(training):
    """Each tensor counts up from the length of its name."""
    model = uop.nn.ModuleDict(trainees.layers(uop.nn))
    model.load_state_dict(training["model"])
    assert len(model.state_dict()) == 29
    for name, tensor in model.state_dict().items():
        assert tensor.numpy().ravel().tolist() == [*range(len(name), len(name) + tensor.size)]


@pytest.mark.parametrize("name", sorted({*uop.optim.__all__} - {"Optimizer", "lr_scheduler"}))
def test_an_optimiser_goes_on_with_its_stored_settings(training, name):
    weight = uop.nn.Parameter(training[name]["weight"])
    optimizer = getattr(uop.optim, name)([weight], lr=1.0)
    optimizer.load_state_dict(training[name]["optimizer"])
    trainees.descend(optimizer, weight, 2)
    np.testing.assert_allclose(weight.tolist(), WEIGHTS_AFTER_FIVE_STEPS[name], atol=2e-6)


@pytest.mark.parametrize("name", sorted({*uop.optim.lr_scheduler.__all__} - {"LRScheduler"}))
def test_a_schedule_goes_on(training, name):
    optimizer = uop.optim.SGD([uop.nn.Parameter(uop.ones(1))], lr=1.0)
    schedule = trainees.SCHEDULES[name](uop.optim.lr_scheduler, optimizer)
    optimizer.load_state_dict(training[name]["optimizer"])
    schedule.load_state_dict(training[name]["schedule"])
    found = trainees.rates(schedule, optimizer, 3)
    assert found == pytest.approx(RATES_AFTER_STEPS_FOUR_TO_SIX[name])


def test_random_numbers_go_on(training):
    uop.random.seed(7)
    _, expected = uop.random.uniform((5,)).tolist(), uop.random.uniform((3,)).tolist()
    uop.random.seed(0)
    uop.random.set_state(training["random"])
    assert uop.random.uniform((3,)).tolist() == expected
