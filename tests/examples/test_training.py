"""The examples that train: accuracy, resuming bit for bit, and PyTorch's losses."""

import gzip
from pathlib import Path

import fashion_mnist
import networks
import numpy as np
import pytest
import torch
import train_text
from PIL import Image

import uop

needs_data = pytest.mark.skipif(
    not fashion_mnist.DEBIAN_FOLDER.is_dir(),
    reason="Debian's dataset-fashion-mnist is not installed",
)
TEXT = Path(__file__).parents[2] / "LICENSE"


def write_data(folder, parts):
    for name, array in zip(fashion_mnist.FILES, [x for part in parts for x in part], strict=True):
        header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
        (folder / name).write_bytes(gzip.compress(header + array.tobytes(), 1))


def fit(folder, name, *more):
    files = [f"--checkpoint={folder / name}", f"--output={folder / 'loss.png'}"]
    return fashion_mnist.main([*files, *more])


def weights(path):
    return {name: x.numpy().tobytes() for name, x in uop.load(path)["model"].items()}


@needs_data
def test_a_stopped_run_resumes_to_the_same_bits(tmp_path, monkeypatch):
    train, test = fashion_mnist.read_data(fashion_mnist.DEBIAN_FOLDER)
    write_data(tmp_path, [[x[: 16 * 128] for x in train], [x[:250] for x in test]])
    monkeypatch.setattr(fashion_mnist, "SAVE_EVERY", 10)
    assert fit(tmp_path, "whole", f"--data={tmp_path}") > 0.6
    assert Image.open(tmp_path / "loss.png").size == (770, 440)

    step = fashion_mnist.Run.step

    def interrupted(run):
        if len(run.losses) == 13:
            raise KeyboardInterrupt
        step(run)

    with monkeypatch.context() as patch:
        patch.setattr(fashion_mnist.Run, "step", interrupted)
        with pytest.raises(SystemExit, match="run it again"):
            fit(tmp_path, "parts", f"--data={tmp_path}")
    assert len(uop.load(tmp_path / "parts")["losses"]) == 10
    fit(tmp_path, "parts", f"--data={tmp_path}")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    with pytest.raises(SystemExit, match="is of a run with"):
        fit(tmp_path, "parts", f"--data={tmp_path}", "--epochs=3")


@needs_data
@pytest.mark.slow
def test_two_epochs_reach_89_percent(tmp_path):
    assert fit(tmp_path, "run") >= 0.89


def test_the_data_is_fetched_and_a_damaged_file_is_named(tmp_path):
    part = np.ones((3, 28, 28), np.uint8), np.arange(3, dtype=np.uint8)
    write_data(tmp_path, [part, part])
    folder = fashion_mnist.download(tmp_path / "copy", tmp_path.as_uri())
    assert fashion_mnist.read_data(folder)[1].labels.tolist() == [0, 1, 2]
    damaged = folder / fashion_mnist.FILES[0]
    damaged.write_bytes(damaged.read_bytes()[:-9])
    with pytest.raises(SystemExit, match=r"train-images.* cannot be read"):
        fit(tmp_path, "run", f"--data={folder}")


@pytest.mark.parametrize(
    ("sizes", "steps"),
    [
        ({"context": 32, "width": 32, "heads": 2, "depth": 2}, 40),
        pytest.param({"context": 128}, 60, marks=pytest.mark.slow),
    ],
)
def test_the_transformer_follows_pytorch_from_the_same_start(sizes, steps):
    in_torch = {"__name__": "networks"}
    exec(Path(networks.__file__).read_text().replace("uop", "torch"), in_torch)
    torch.manual_seed(0)
    peer, model = in_torch["Transformer"](**sizes), networks.Transformer(**sizes)
    model.load_state_dict(peer.state_dict())

    optimizer = torch.optim.AdamW(peer.parameters())
    expected = []
    for step, batch in enumerate(train_text.batches(TEXT.read_bytes(), steps, sizes["context"])):
        optimizer.param_groups[0]["lr"] = train_text.RATE * train_text.rate_factor(step, steps)
        tokens = torch.tensor(batch)
        loss = torch.nn.functional.cross_entropy(peer(tokens[:, :-1]).mT, tokens[:, 1:])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())

    found = list(train_text.train(model, TEXT.read_bytes(), steps, sizes["context"]))
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    assert found[-1] < 0.8 * found[0]
    assert len(train_text.write(model, TEXT.read_bytes()[: sizes["context"]], 5)) == 5
