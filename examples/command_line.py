"""What the examples' command lines share: a device, a file to draw in, and reporting bad input."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uop


class InputError(ValueError):
    """A prompt, a setting or a file that cannot be used."""


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu, opencl or cuda:1")


def add_devices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--devices", nargs="+", help="such as cpu:0 cpu:1 (one on each rank)")


def add_output(parser: argparse.ArgumentParser, default: str) -> None:
    """The picture is saved last, so a name that will not do is refused first."""
    suffix = Path(default).suffix

    def picture(text: str) -> Path:
        path = Path(text)
        if path.suffix.lower() != suffix:
            raise argparse.ArgumentTypeError(f"{text} does not end in {suffix}")
        if not path.parent.is_dir():
            raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
        return path

    parser.add_argument("--output", type=picture, default=default, help=f"a file ({default})")


@contextmanager
def running(device: str | None = None) -> Iterator[None]:
    """A block whose tensors go to that device, and in which bad input exits with one message."""
    try:
        with uop.options(device=device or uop.current_options().device):
            yield
    except (InputError, OSError, uop.UopError) as error:
        sys.exit(f"error: {error}")
