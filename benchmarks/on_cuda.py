"""uop beside PyTorch on one GPU, as a table in Markdown. Each result is checked, then timed.

A time is that of many calls in a row, so the host's part overlaps the GPU's. PyTorch is imported
only to measure, so that tests can compile the workloads without it.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from from_examples import import_example

import uop
import uop.nn.functional as F
from uop.dtypes import DType
from uop.plugins.registry import get_device

BANDWIDTH_TARGET, MATMUL_TARGET = 0.85, 0.6
PROMPT = [1, 2, 3, 4, 5]
Function = Callable[..., Any]


class Sizes(NamedTuple):
    rows: int
    columns: int
    matrix: int
    model: dict[str, int]
    tokens: int
    calls: int


GPT2 = {"n_layer": 12, "n_head": 12, "n_embd": 768, "n_positions": 1024, "vocab_size": 50257}
SMALL_MODEL = {"n_layer": 1, "n_head": 2, "n_embd": 16, "n_positions": 16, "vocab_size": 37}
FULL = Sizes(32768, 4096, 4096, GPT2, tokens=100, calls=50)
TINY = Sizes(8, 64, 32, SMALL_MODEL, tokens=4, calls=1)


class Workload(NamedTuple):
    name: str
    shapes: tuple[tuple[int, ...], ...]
    uop: Function
    torch: Function
    """Takes the module `torch` first."""
    dtype: DType = uop.float32


def streaming(sizes: Sizes) -> list[Workload]:
    """Those that memory's bandwidth limits."""
    row = (sizes.columns,)
    rows = (sizes.rows, *row)
    return [
        Workload("add", (rows, rows), lambda a, b: a + b, lambda _, a, b: a + b),
        Workload("GELU", (rows,), F.gelu, lambda torch, x: torch.nn.functional.gelu(x)),
        Workload("sum", (rows,), lambda x: x.sum(), lambda _, x: x.sum()),
        Workload("row sums", (rows,), lambda x: x.sum(axis=1), lambda _, x: x.sum(1)),
        Workload("column sums", (rows,), lambda x: x.sum(axis=0), lambda _, x: x.sum(0)),
        Workload("softmax", (rows,), lambda x: F.softmax(x, -1), lambda _, x: x.softmax(-1)),
        Workload(
            "layer norm",
            (rows, row, row),
            lambda x, weight, bias: F.layer_norm(x, row, weight, bias),
            lambda torch, x, weight, bias: torch.nn.functional.layer_norm(x, row, weight, bias),
        ),
    ]


def matmul(sizes: Sizes) -> Workload:
    shapes = ((sizes.matrix, sizes.matrix),) * 2
    return Workload("matmul", shapes, lambda a, b: a @ b, lambda _, a, b: a @ b, uop.bfloat16)


def weight_shapes(model: dict[str, int]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """As a file of GPT-2 has them."""
    width = model["n_embd"]
    yield "wte.weight", (model["vocab_size"], width)
    yield "wpe.weight", (model["n_positions"], width)
    parts = {"ln_f": (width,)}
    for layer in (f"h.{number}" for number in range(model["n_layer"])):
        parts |= {f"{layer}.ln_1": (width,), f"{layer}.ln_2": (width,)}
        parts[f"{layer}.attn.c_attn"] = width, 3 * width
        parts[f"{layer}.attn.c_proj"] = width, width
        parts[f"{layer}.mlp.c_fc"] = width, 4 * width
        parts[f"{layer}.mlp.c_proj"] = 4 * width, width
    for name, shape in parts.items():
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[-1:]


def write_model(folder: Path, model: dict[str, int], weights: dict[str, uop.Tensor]) -> None:
    config = {**model, "layer_norm_epsilon": 1e-5, "eos_token_id": None}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    uop.save(weights, folder / "model.safetensors")


class Bench:
    def __init__(self, device: str, sizes: Sizes) -> None:
        import torch

        self.torch, self.sizes = torch, sizes
        self.device = get_device(device)
        self.peer = torch.device(device if device.startswith("cuda") else "cpu")
        self.random = np.random.default_rng(0)

    def seconds(self, call: Callable[[], object], calls: int | None = None) -> float:
        calls, times = calls or self.sizes.calls, []
        for _ in range(6):
            start = time.perf_counter()
            for _ in range(calls):
                call()
            self.device.queue.record().wait()
            if self.peer.type == "cuda":
                self.torch.cuda.synchronize(self.peer)
            times.append((time.perf_counter() - start) / calls)
        return statistics.median(times[1:])

    def copy_bandwidth(self) -> float:
        """Bytes read and written in a second."""
        nbytes = 4 * self.sizes.rows * self.sizes.columns
        source, target = self.device.allocate(nbytes), self.device.allocate(nbytes)
        return 2 * nbytes / self.seconds(lambda: self.device.queue.copy(target, source))

    def compare(self, workload: Workload) -> tuple[float, float, int]:
        """uop's seconds, PyTorch's, and the bytes that one call must move."""
        torch, dtype = self.torch, workload.dtype
        arrays = [self.random.random(shape, np.float32) - 0.25 for shape in workload.shapes]
        ours = [uop.asarray(array).astype(dtype).realize() for array in arrays]
        theirs = [torch.from_numpy(x).to(self.peer, getattr(torch, dtype.name)) for x in arrays]
        function = uop.jit(workload.uop)
        result, expected = function(*ours), workload.torch(torch, *theirs).float().cpu().numpy()
        tolerance = (1e-2 if dtype.is_half else 1e-4) * np.abs(expected).max()
        found = result.astype(uop.float32).numpy()
        np.testing.assert_allclose(found, expected, 0, tolerance, err_msg=workload.name)
        return (
            self.seconds(lambda: function(*ours).realize()),
            self.seconds(lambda: workload.torch(torch, *theirs)),
            sum(x.size for x in (*ours, result)) * dtype.itemsize,
        )

    def decoding(self) -> tuple[float, float]:
        """Seconds for each token, in uop and in PyTorch. Each reads every token back."""
        sizes, arrays = self.sizes, {}
        for name, shape in weight_shapes(sizes.model):
            is_gain = "ln_" in name and name.endswith("weight")
            arrays[name] = is_gain + 0.05 * self.random.standard_normal(shape, np.float32)
        with tempfile.TemporaryDirectory() as folder:
            write_model(Path(folder), sizes.model, {k: uop.asarray(x) for k, x in arrays.items()})
            model = import_example("gpt2").GPT2(Path(folder))
        weights = {name: self.torch.from_numpy(x).to(self.peer) for name, x in arrays.items()}
        contenders = (
            lambda: list(model.generate(PROMPT, sizes.tokens)),
            lambda: self._decode_in_pytorch(weights),
        )
        found, expected = (decode() for decode in contenders)
        if found != expected:
            raise AssertionError(f"uop gave the tokens {found}, and PyTorch {expected}")
        ours, theirs = (self.seconds(decode, 1) / sizes.tokens for decode in contenders)
        return ours, theirs

    def _decode_in_pytorch(self, weights: dict[str, Any]) -> list[int]:
        torch, model, functional = self.torch, self.sizes.model, self.torch.nn.functional
        width, heads = model["n_embd"], model["n_head"]

        def linear(x: Any, name: str) -> Any:
            return torch.addmm(weights[f"{name}.bias"], x, weights[f"{name}.weight"])

        def norm(x: Any, name: str) -> Any:
            gain, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
            return functional.layer_norm(x, (width,), gain, bias)

        shape = (model["n_layer"], 2, 1, heads, len(PROMPT) + self.sizes.tokens, width // heads)
        tokens, start, chosen = torch.tensor(PROMPT, device=self.peer), 0, []
        with torch.inference_mode():
            caches = list(torch.zeros(shape, device=self.peer))
            for _ in range(self.sizes.tokens):
                end = start + len(tokens)
                x = weights["wte.weight"][tokens] + weights["wpe.weight"][start:end]
                for number, cache in enumerate(caches):
                    layer = f"h.{number}"
                    projected = linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
                    parts = projected.view(1, len(tokens), 3, heads, -1).permute(2, 0, 3, 1, 4)
                    cache[..., start:end, :] = parts[1:]
                    mixed = functional.scaled_dot_product_attention(
                        parts[0], *cache[..., :end, :], is_causal=start == 0
                    )
                    x = x + linear(mixed.transpose(1, 2).reshape(-1, width), f"{layer}.attn.c_proj")
                    hidden = linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
                    x = x + linear(
                        functional.gelu(hidden, approximate="tanh"), f"{layer}.mlp.c_proj"
                    )
                tokens, start = (norm(x[-1:], "ln_f") @ weights["wte.weight"].T).argmax(-1), end
                chosen.append(tokens.item())
        return chosen

    def rows(self) -> Iterator[str]:
        sizes, bandwidth = self.sizes, self.copy_bandwidth()
        yield f"A copy within {self.device.name} moves {bandwidth / 1e9:.0f} GB/s.\n"
        yield "| workload | uop, µs | PyTorch, µs | measure | target |"
        yield "| --- | --- | --- | --- | --- |"
        for workload in streaming(sizes):
            ours, theirs, nbytes = self.compare(workload)
            name, share = f"{workload.name} {sizes.rows}x{sizes.columns}", nbytes / ours / bandwidth
            yield _row(name, ours, theirs, share, "a copy's bandwidth", BANDWIDTH_TARGET)
        ours, theirs, _ = self.compare(matmul(sizes))
        name = f"bfloat16 matmul {sizes.matrix}³"
        yield _row(name, ours, theirs, theirs / ours, "PyTorch's speed", MATMUL_TARGET)
        ours, theirs = self.decoding()
        yield _row("a token of GPT-2, float32", ours, theirs, theirs / ours, "PyTorch's speed", 1)


def _row(name: str, ours: float, theirs: float, share: float, of: str, target: float) -> str:
    verdict = f"{target:.0%}, {'met' if share >= target else 'MISSED'}"
    return f"| {name} | {ours * 1e6:.1f} | {theirs * 1e6:.1f} | {share:.0%} of {of} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="sizes that only show that it runs")
    arguments = parser.parse_args()
    with uop.options(device=arguments.device):
        for row in Bench(arguments.device, TINY if arguments.tiny else FULL).rows():
            print(row, flush=True)


if __name__ == "__main__":
    main()
