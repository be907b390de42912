"""Trains a convolutional network on Fashion-MNIST, and plots its loss.

Stop it with Ctrl-C and run it again: it goes on from its checkpoint, and ends with the same
weights, bit for bit. The data is by Han Xiao, Kashif Rasul and Roland Vollgraf (MIT licence).
"""

from __future__ import annotations

import argparse
import gzip
import math
import sys
import urllib.request
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from command_line import InputError, add_device, add_output, running
from matplotlib.figure import Figure
from networks import convolutional_network
from numpy.typing import NDArray
from tqdm import tqdm

import uop
import uop.nn.functional as F
from uop import Tensor, optim

SOURCE = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CACHE = Path.home() / ".cache" / "fashion-mnist"
FILES = [
    f"{part}-{kind}-ubyte.gz"
    for part in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
]
BATCH = 128
SAVE_EVERY = 100


class Samples(NamedTuple):
    pictures: NDArray[np.uint8]
    labels: NDArray[np.uint8]


def download(folder: Path, source: str = SOURCE) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        if not (folder / name).is_file():
            print(f"fetching {source}/{name}", file=sys.stderr)
            try:
                part, _ = urllib.request.urlretrieve(f"{source}/{name}", folder / f"{name}.part")
            except OSError as error:
                raise InputError(f"{name} could not be fetched ({error}). Use --data.") from None
            Path(part).replace(folder / name)
    return folder


def _read_idx(path: Path, trailing: tuple[int, ...]) -> NDArray[np.uint8]:
    try:
        data = gzip.decompress(path.read_bytes())
        count, *sizes = np.frombuffer(data, ">u4", 1 + len(trailing), offset=4).tolist()
        if tuple(sizes) != trailing or not count:
            raise ValueError(f"it has the shape {(count, *sizes)}")
        return np.frombuffer(data, np.uint8, offset=8 + 4 * len(trailing)).reshape(count, *sizes)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as part of Fashion-MNIST: {error}") from None


def read_data(folder: Path) -> tuple[Samples, Samples]:
    """The samples to train on, and those to test with."""
    train, test = (
        Samples(_read_idx(folder / pictures, (28, 28)), _read_idx(folder / labels, ()))
        for pictures, labels in (FILES[:2], FILES[2:])
    )
    if any(len(part.pictures) != len(part.labels) for part in (train, test)):
        raise InputError(f"the files in {folder} do not have one label for each picture")
    return train, test


class Run:
    """All that a checkpoint holds. The order of the samples follows from the seed and the step."""

    def __init__(self, samples: Samples, epochs: int, seed: int) -> None:
        uop.random.seed(seed)
        self.samples, self.seed = samples, seed
        self.per_epoch = math.ceil(len(samples.labels) / BATCH)
        self.steps = epochs * self.per_epoch
        self.model = convolutional_network()
        optimizer = optim.AdamW(self.model.parameters())
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=4e-3, total_steps=self.steps)
        self.parts = {"model": self.model, "optimizer": optimizer, "schedule": schedule}
        self.settings = {"epochs": epochs, "seed": seed, "samples": len(samples.labels)}
        self.losses: list[float] = []

        def learn(pictures: Tensor, labels: Tensor) -> Tensor:
            loss = F.cross_entropy(self.scores(pictures), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        self._learn = uop.jit(learn)

    def scores(self, pictures: Tensor) -> Tensor:
        return self.model(pictures[:, None] / 255)

    def step(self) -> None:
        epoch, batch = divmod(len(self.losses), self.per_epoch)
        order = np.random.default_rng((self.seed, epoch)).permutation(len(self.samples.labels))
        chosen = order[batch * BATCH : (batch + 1) * BATCH]
        self.model.train()
        self.losses.append(self._learn(*(part[chosen] for part in self.samples)).item())
        self.parts["schedule"].step()

    def accuracy(self, samples: Samples) -> float:
        self.model.eval()
        count = uop.jit(lambda x, labels: (self.scores(x).argmax(axis=1) == labels).sum())
        batches = (slice(start, start + 250) for start in range(0, len(samples.labels), 250))
        with uop.no_grad():
            right = sum(count(samples.pictures[x], samples.labels[x]).item() for x in batches)
        return float(right / len(samples.labels))

    def save(self, path: Path) -> None:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        rest = {"random": uop.random.get_state(), "losses": self.losses, "settings": self.settings}
        uop.save(state | rest, path)

    def resume(self, path: Path) -> None:
        saved = uop.load(path)
        if saved.get("settings") != self.settings:
            raise InputError(
                f"{path} is of a run with {saved.get('settings')}, not {self.settings}. "
                "Delete it, or give another --checkpoint."
            )
        for name, part in self.parts.items():
            part.load_state_dict(saved[name])
        uop.random.set_state(saved["random"])
        self.losses = saved["losses"]


def train(run: Run, checkpoint: Path) -> None:
    if checkpoint.exists():
        run.resume(checkpoint)
    with tqdm(total=run.steps, initial=len(run.losses), unit="step") as bar:
        while len(run.losses) < run.steps:
            run.step()
            bar.set_postfix(loss=f"{np.mean(run.losses[-20:]):.3f}", refresh=False)
            bar.update()
            if len(run.losses) % SAVE_EVERY == 0 or len(run.losses) == run.steps:
                run.save(checkpoint)


def draw(losses: Sequence[float], accuracy: float, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    window = min(25, len(losses))
    axes.plot(losses, color="0.8", label="each batch")
    smooth = np.convolve(losses, np.ones(window) / window, "valid")
    axes.plot(np.arange(len(smooth)) + window // 2, smooth, label=f"mean of {window}")
    axes.set(xlabel="step", ylabel="cross entropy", ylim=(0, None))
    axes.set_title(f"Fashion-MNIST: {accuracy:.1%} of the test pictures right")
    axes.legend()
    figure.savefig(path, dpi=110)


def main(argv: Sequence[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--data", type=Path, help="a folder with the four files; else they are fetched"
    )
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path, default=Path("fashion_mnist.safetensors"))
    add_output(parser, "fashion_mnist.png")
    add_device(parser)
    arguments = parser.parse_args(argv)
    if arguments.epochs < 1 or arguments.seed < 0:
        parser.error("--epochs must be at least 1, and --seed at least 0")
    with running(arguments.device):
        folder = arguments.data or (DEBIAN_FOLDER if DEBIAN_FOLDER.is_dir() else download(CACHE))
        samples, tests = read_data(folder)
        run = Run(samples, arguments.epochs, arguments.seed)
        try:
            train(run, arguments.checkpoint)
        except KeyboardInterrupt:
            sys.exit("stopped: run it again to go on from the last checkpoint")
        accuracy = run.accuracy(tests)
        draw(run.losses, accuracy, arguments.output)
    print(f"test accuracy {accuracy:.2%}; saved {arguments.checkpoint} and {arguments.output}")
    return accuracy


if __name__ == "__main__":
    main()
