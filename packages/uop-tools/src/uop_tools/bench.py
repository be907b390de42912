"""`uop bench`: the time of each kernel of an ONNX model, against the limits of the device."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import uop
from uop.runtime.profile import Profile
from uop.runtime.profile_reports import Total, added, aligned, counted, duration, rate, totals
from uop_tools.array_files import Array
from uop_tools.commands import CommandError, parser_for, printable
from uop_tools.files import check_target
from uop_tools.limits import Limits, measure_limits
from uop_tools.models import (
    add_model_arguments,
    opened_model,
    read_inputs,
    tensors_of,
    with_sequences,
)

_COLUMNS = ("kernel", "bound by", "calls", "time", "share", "GFLOP/s", "GB/s", "of limit")


def main(arguments: list[str]) -> int:
    chosen = _parser().parse_intermixed_args(arguments)
    if chosen.trace is not None:
        check_target(chosen.trace, [chosen.model, *(file.path for file in chosen.inputs)])
    with opened_model(chosen) as model:
        arrays = read_inputs(chosen.inputs, list(model.inputs))
        given = with_sequences(arrays, model.inputs)
        missing = {name: port for name, port in model.inputs.items() if name not in given}
        made_up = _made_up_inputs(missing, dict(chosen.size))
        ports = model.inputs | model.overridable
        inputs = {name: _placed(x, ports.get(name)) for name, x in (given | made_up).items()}

        def call() -> None:
            uop.realize(*tensors_of(model(inputs)).values())
            uop.synchronize()

        first = _wall_time(call)
        usual = statistics.median(_wall_time(call) for _ in range(chosen.runs))
        with uop.profile() as records:
            for _ in range(chosen.runs):
                call()
        limits = measure_limits()
    for name, array in (arrays | made_up).items():
        note = ", made up" if name in missing else ""
        print(printable(f"input {name}: {array.dtype}{list(array.shape)}{note}"))
    print(f"limits: {limits.flops / 1e9:.1f} GFLOP/s, {limits.bandwidth / 1e9:.1f} GB/s\n")
    print(report(records, chosen.runs, limits))
    print(f"\nfirst call {duration(first)}, then {duration(usual)} (median of {chosen.runs})")
    if chosen.trace is not None:
        records.export_chrome_trace(chosen.trace)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = parser_for("bench")
    add_model_arguments(parser)
    parser.add_argument(
        "--size",
        action="append",
        type=_named_size,
        default=[],
        metavar="NAME=N",
        help="a dynamic dimension of the inputs that are made up (default: 1)",
    )
    parser.add_argument("--runs", type=_positive, default=10, help="calls to time (default: 10)")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="also write a Chrome trace")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _named_size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N, as in batch=8")
    return name, _positive(number)


def _made_up_inputs(ports: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Array]:
    """Floats are normal. All else is 1: a usual index, and a mask that hides nothing."""
    known = {size for port in ports.values() for size in port.shape or () if isinstance(size, str)}
    if unknown := sizes.keys() - known:
        raise CommandError(
            f"no input that is made up has a dimension {min(unknown)!r}. "
            f"Their dynamic dimensions are: {', '.join(map(repr, sorted(known))) or 'none'}."
        )
    generator, arrays = np.random.default_rng(0), {}
    for name, port in ports.items():
        if port.is_sequence:
            raise CommandError(f"a sequence is not made up: pass {name}.0=FILE.npy and so on")
        if port.dtype is None or port.shape is None:
            raise CommandError(f"the model gives no shape for {name!r}: pass {name}=FILE.npy")
        shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in port.shape]
        values = generator.standard_normal(shape, np.float32) if port.dtype.is_float else 1
        arrays[name] = np.full(shape, values, port.dtype.numpy)
    return arrays


def _placed(array: Array | list[Array], port: Any) -> object:
    """A timed call should copy nothing. The model converts or refuses an array of another dtype."""
    if isinstance(array, list):
        return [_placed(item, port) for item in array]
    fits = port is not None and port.dtype is not None and array.dtype == port.dtype.numpy
    return uop.asarray(array) if fits else array


def _wall_time(call: Callable[[], None]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def report(records: Profile, runs: int, limits: Limits) -> str:
    """A row for each kernel, for one call of the model, and a last row for them all."""
    kernels = totals(records.launches)
    if not kernels:
        return "The model launches no kernel."
    whole = sum(kernel.time for kernel in kernels)

    def row(name: str, group: Sequence[Total], bound: str) -> tuple[str, ...]:
        _, _, calls, seconds, flops, moved = added(name, "", group)
        least = sum(limits.least_time(total.flops, total.bytes) for total in group)
        shares = [f"{a / b:.0%}" if b else "-" for a, b in ((seconds, whole), (least, seconds))]
        rates = rate(flops, seconds), rate(moved, seconds)
        times = f"{calls / runs:g}", duration(seconds / runs)
        return name, bound, *times, shares[0], *rates, shares[1]

    rows: list[tuple[str, ...]] = [_COLUMNS]
    for kernel in kernels:
        computes = kernel.flops / limits.flops > kernel.bytes / limits.bandwidth
        rows.append(row(kernel.name, [kernel], "compute" if computes else "memory"))
    rows.append(row(f"all {counted(len(kernels), 'kernel')}", kernels, ""))
    return aligned(rows, text_columns=2)
