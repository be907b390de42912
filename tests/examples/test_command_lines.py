"""Bad input to an example ends in one message, before any work is done."""

import importlib

import data_parallel
import pytest

import uop

DRAWING = ["fashion_mnist", "fractal", "learn_control", "material_point"]
READING = ["chat", "gpt2", "resnet", "train_text"]


@pytest.mark.parametrize("name", [*DRAWING, *READING])
def test_an_unknown_device_is_named(name):
    operands = ["unread"] if name in READING else []
    with pytest.raises(SystemExit, match="error: uop has no device 'abacus'"):
        importlib.import_module(name).main([*operands, "--device=abacus"])


@pytest.mark.parametrize("name", DRAWING)
def test_a_picture_that_could_not_be_saved_is_refused(name, tmp_path, capsys):
    suffix = ".gif" if name == "material_point" else ".png"
    for path, reason in [("a.txt", f"does not end in {suffix}"), (f"no/a{suffix}", "no folder")]:
        with pytest.raises(SystemExit):
            importlib.import_module(name).main([f"--output={tmp_path / path}"])
        assert reason in capsys.readouterr().err


def test_another_programs_checkpoint_is_refused_and_kept(tmp_path):
    path = tmp_path / "other.safetensors"
    uop.save({"step": 3}, path)
    with pytest.raises(SystemExit, match="is no checkpoint of this example"):
        data_parallel.main(["--steps=4", "--width=2", f"--checkpoint={path}"])
    assert uop.load(path) == {"step": 3}
