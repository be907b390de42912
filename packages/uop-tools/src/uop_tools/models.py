"""What `uop run` and `uop bench` share: a model, its inputs and its device, from a command line."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import uop
from uop import catalog
from uop_tools.array_files import Array, read_npy, read_npz
from uop_tools.commands import CommandError


class InputFile(NamedTuple):
    name: str | None
    path: Path


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an .onnx file")
    parser.add_argument(
        "inputs",
        nargs="*",
        type=_input_file,
        default=[],
        metavar="INPUT",
        help="FILE.npz with arrays by name, NAME=FILE.npy, or FILE.npy for the next input",
    )
    parser.add_argument("--device", help="such as cpu, opencl or cuda:1")


def _input_file(text: str) -> InputFile:
    name, equals, path = text.partition("=")
    if not equals or Path(text).exists():
        return InputFile(None, Path(text))
    return InputFile(name, Path(path))


@contextmanager
def opened_model(chosen: argparse.Namespace) -> Iterator[Any]:
    """The model, under the chosen device. A fault that its data causes is bad input too."""
    load = import_module(catalog.ONNX.require("reading an ONNX model")).load
    with uop.options(device=chosen.device or uop.current_options().device):
        try:
            model = load(chosen.model)
        except OSError as error:
            reason = error.strerror or error
            raise CommandError(f"cannot read {str(chosen.model)!r}: {reason}") from error
        try:
            yield model
        except (IndexError, ValueError, ArithmeticError, AssertionError) as error:
            if isinstance(error, uop.UopError):
                raise
            # What follows the first line is a place in Python source, and a model has none.
            problem = str(error).partition("\n")[0]
            raise CommandError(f"the model failed: {type(error).__name__}: {problem}") from error


def read_inputs(files: Sequence[InputFile], names: Sequence[str]) -> dict[str, Array]:
    """Files with no name go to the inputs that the others leave, in the model's order."""
    inputs: dict[str, Array] = {}
    unnamed = []
    for name, path in files:
        if name is None and path.suffix != ".npz":
            unnamed.append(path)
            continue
        arrays = read_npz(path) if name is None else {name: read_npy(path)}
        if twice := arrays.keys() & inputs.keys():
            raise CommandError(f"the input {min(twice)!r} is given twice")
        inputs |= arrays
    left = [name for name in names if name not in inputs]
    if len(unnamed) > len(left):
        listed = ", ".join(map(repr, names)) or "none"
        extra = str(unnamed[len(left)])
        raise CommandError(f"no input is left for {extra!r}. The model's inputs are: {listed}.")
    return inputs | {name: read_npy(path) for name, path in zip(left, unnamed, strict=False)}


def with_sequences(arrays: Mapping[str, Any], ports: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays `NAME.0`, `NAME.1` and so on are the items of the sequence `NAME`."""
    inputs = dict(arrays)
    for name in (name for name, port in ports.items() if port.is_sequence):
        if name in inputs:
            raise CommandError(
                f"the input {name!r} is a sequence: give {name}.0=FILE.npy and so on"
            )
        while (item := f"{name}.{len(inputs.get(name, ()))}") in inputs:
            inputs.setdefault(name, []).append(inputs.pop(item))
    return inputs


def tensors_of(outputs: Mapping[str, Any]) -> dict[str, uop.Tensor]:
    """The items of a sequence are `NAME.0`, `NAME.1` and so on. An empty optional is left out."""
    tensors: dict[str, uop.Tensor] = {}
    for name, value in outputs.items():
        if isinstance(value, list):
            tensors |= tensors_of({f"{name}.{place}": item for place, item in enumerate(value)})
        elif value is not None:
            tensors[name] = value
    return tensors
