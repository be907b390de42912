"""`uop run`: an ONNX model, from array files to an array file."""

from __future__ import annotations

from pathlib import Path

import numpy as np

import uop
from uop.runtime.profile_reports import aligned
from uop_tools.array_files import SUFFIXES, Array, write_arrays
from uop_tools.commands import CommandError, parser_for, printable
from uop_tools.files import check_target
from uop_tools.models import (
    add_model_arguments,
    opened_model,
    read_inputs,
    tensors_of,
    with_sequences,
)

SHOWN_ELEMENTS = 6


def main(arguments: list[str]) -> int:
    parser = parser_for("run")
    add_model_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, help="FILE.npz, or FILE.npy for one output")
    chosen = parser.parse_intermixed_args(arguments)
    target: Path | None = chosen.output
    if target is not None:
        if target.suffix not in SUFFIXES:
            raise CommandError(f"the output {str(target)!r} must end in .npy or .npz")
        check_target(target, [chosen.model, *(file.path for file in chosen.inputs)])
    with opened_model(chosen) as model:
        given = read_inputs(chosen.inputs, list(model.inputs))
        outputs = tensors_of(model(with_sequences(given, model.inputs)))
        uop.realize(*outputs.values())
        arrays = {name: _storable(tensor) for name, tensor in outputs.items()}
    if target is not None:
        if target.suffix == ".npy" and len(arrays) != 1:
            names = ", ".join(map(repr, arrays)) or "none"
            raise CommandError(
                f"a .npy file holds one array, and the outputs are: {names}. Use .npz."
            )
        write_arrays(target, arrays)
    rows = [(printable(name), f"{a.dtype}{list(a.shape)}", _start(a)) for name, a in arrays.items()]
    print(aligned(rows, text_columns=3))
    return 0


def _storable(tensor: uop.Tensor) -> Array:
    """NumPy's files have no bfloat16, and float32 holds each of its values."""
    array = tensor.numpy()
    return array.astype(np.float32) if tensor.dtype is uop.bfloat16 else array


def _start(array: Array) -> str:
    shown = " ".join(map(str, array.flat[:SHOWN_ELEMENTS]))
    return f"{shown} ..." if array.size > SHOWN_ELEMENTS else shown
