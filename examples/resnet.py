"""Names what a picture shows, with ResNet-50: python examples/resnet.py PICTURE.

The modules have the names of the weights in the model's file, so `load_state_dict` fills them.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from command_line import InputError, add_device, running
from hub import find_folder, read_config
from numpy.typing import NDArray
from PIL import Image, ImageOps

import uop
import uop.nn.functional as F
from uop import Tensor, nn

DEFAULT_MODEL = "microsoft/resnet-50"
FILES = ("config.json", "model.safetensors", "preprocessor_config.json")
IMPLEMENTED = {"layer_type": "bottleneck", "hidden_act": "relu", "downsample_in_first_stage": False}


class Config(NamedTuple):
    """Named as in `config.json`."""

    embedding_size: int
    depths: list[int]
    hidden_sizes: list[int]
    id2label: dict[str, str]


class Preparation(NamedTuple):
    """Named as in `preprocessor_config.json`."""

    size: int
    crop_pct: float
    image_mean: list[float]
    image_std: list[float]


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, taps: int, stride: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
        self.normalization = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.normalization(self.convolution(x))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        narrow = outputs // 4
        units = Unit(inputs, narrow, 1), Unit(narrow, narrow, 3, stride), Unit(narrow, outputs, 1)
        self.layer = nn.ModuleList(units)
        keeps_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if keeps_shape else Unit(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        narrow, mix, widen = self.layer
        return F.relu(widen(F.relu(mix(F.relu(narrow(x))))) + self.shortcut(x))


class ResNet(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.labels = [config.id2label[str(number)] for number in range(len(config.id2label))]
        self.embedder = Unit(3, width := config.embedding_size, 7, stride=2)
        self.stages = nn.Sequential()
        for depth, outputs in zip(config.depths, config.hidden_sizes, strict=True):
            first = Bottleneck(width, outputs, stride=2 if len(self.stages) else 1)
            rest = [Bottleneck(outputs, outputs, stride=1) for _ in range(depth - 1)]
            self.stages.append(nn.Sequential(first, *rest))
            width = outputs
        self.classifier = nn.Sequential(nn.Flatten(), nn.Linear(width, len(self.labels)))

    def forward(self, pixels: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.embedder(pixels)), 3, stride=2, padding=1)
        return self.classifier(F.adaptive_avg_pool2d(self.stages(x), 1))


def load_model(folder: Path) -> ResNet:
    model = ResNet(read_config(folder / "config.json", Config, "ResNet", IMPLEMENTED))
    weights = {}
    for name, weight in uop.load(folder / "model.safetensors").items():
        inner = name.split(".", 2)[2] if name.startswith("resnet.") else name
        weights[inner.replace(".layers.", ".")] = weight
    model.load_state_dict(weights)
    return model.eval().requires_grad_(False)


def read_picture(path: Path, folder: Path) -> NDArray[np.float32]:
    """The middle of the picture, as the model was trained to see it: `(1, 3, size, size)`."""
    steps = read_config(folder / "preprocessor_config.json", Preparation, "ResNet", {})
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened).convert("RGB")
    except OSError as error:
        raise InputError(f"{path} cannot be read as a picture: {error}") from None
    side = int(steps.size / steps.crop_pct)
    width, height = (side * size // min(picture.size) for size in picture.size)
    left, top = (width - steps.size) // 2, (height - steps.size) // 2
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC))
    middle = pixels[top : top + steps.size, left : left + steps.size]
    scaled = (middle / 255 - steps.image_mean) / steps.image_std
    return np.moveaxis(scaled, -1, 0)[None].astype(np.float32)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Name what a picture shows, with ResNet-50.")
    parser.add_argument("pictures", nargs="+", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the hub")
    add_device(parser)
    arguments = parser.parse_args(argv)
    with running(arguments.device):
        folder = find_folder(arguments.model, FILES)
        pictures = [read_picture(path, folder) for path in arguments.pictures]
        model = load_model(folder)
        likeliest = uop.jit(lambda pixels: tuple(uop.topk(F.softmax(model(pixels)[0]), 5)))
        for path, pixels in zip(arguments.pictures, pictures, strict=True):
            print(path)
            for chance, label in zip(*(x.tolist() for x in likeliest(pixels)), strict=True):
                print(f"{chance:7.1%}  {model.labels[label]}")


if __name__ == "__main__":
    main()
