"""`torch.compile(backend="uop")` beside Inductor and eager, on models from transformers.

A cold time is that of `torch.compile` and the first call, in a new process with empty caches. Warm
times are then taken in turns, in one process that finds those caches full. Weights are random.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from timing import median_seconds

ROWS = ("resnet50", "bert", "gpt2")
TRAINING_ROWS = tuple(f"{name}-training" for name in ROWS)
BACKENDS = ("uop", "inductor")
TOKENS = 128
TOLERANCE = 1e-4


def build(name: str):
    """A model that draws no random numbers, and its arguments."""
    import torch
    import transformers

    torch.manual_seed(0)
    if name == "resnet50":
        return transformers.ResNetModel(transformers.ResNetConfig()), torch.randn(1, 3, 224, 224)
    tokens = torch.randint(100, (1, TOKENS))
    if name == "gpt2":
        config = transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
        return transformers.GPT2LMHeadModel(config), tokens
    tiny = {"vocab_size": 100, "hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.BertConfig(
        hidden_dropout_prob=0, attention_probs_dropout_prob=0, **(tiny if name == "tiny" else {})
    )
    return transformers.BertModel(config), tokens


def caller(row: str, built, backend: str) -> Callable[[], object]:
    """A forward pass, and in training a backward one too. It gives the model's first output."""
    import torch

    model, x = built
    is_training = row.endswith("-training")
    model.train(is_training)
    if backend != "eager":
        options = {"strict": True} if backend == "uop" else None
        model = torch.compile(model, backend=backend, options=options)

    def call():
        with torch.set_grad_enabled(is_training):
            output = model(x)[0]
        if is_training:
            model.zero_grad()
            output.square().mean().backward()
        return output.detach()

    return call


def first_call_seconds(row: str, backend: str) -> float:
    built = build(row.partition("-")[0])
    start = time.perf_counter()
    caller(row, built, backend)()
    return time.perf_counter() - start


def warm_seconds(row: str, backends: list[str], rounds: int) -> dict[str, float]:
    built = build(row.partition("-")[0])
    calls = {backend: caller(row, built, backend) for backend in ("eager", *backends)}
    expected = calls["eager"]()
    for backend in backends:
        error = ((calls[backend]() - expected).norm() / expected.norm()).item()
        if not error < TOLERANCE * (10 if row.endswith("-training") else 1):
            sys.exit(f"{row}: {backend} differs from eager by {error:.1e} of the result's norm")
    return median_seconds(calls, rounds)


def in_new_process(cache: Path, *arguments: str):
    # Inductor keeps its precompiled headers in the temporary folder, whatever its cache is.
    folders = {
        "UOP_CACHE_DIR": cache / "uop",
        "TORCHINDUCTOR_CACHE_DIR": cache / "inductor",
        "TMPDIR": cache,
    }
    environment = os.environ | {name: str(folder) for name, folder in folders.items()}
    command = [sys.executable, __file__, *arguments]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def measure(row: str, backends: list[str], rounds: int) -> list[dict[str, float]]:
    """Warm and cold seconds."""
    with tempfile.TemporaryDirectory() as folder:
        run = partial(in_new_process, Path(folder), row)
        cold = {backend: run("--first-call", backend) for backend in backends}
        return [run("--warm", f"--rounds={rounds}", "--backends", *backends), cold]


def main() -> None:
    names = (*ROWS, *TRAINING_ROWS, "tiny", "tiny-training")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help=f"any of: {', '.join(names)}")
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--first-call", choices=BACKENDS, help=argparse.SUPPRESS)
    parser.add_argument("--warm", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.rows) - set(names):
        parser.error(
            f"there is no row {', '.join(sorted(unknown))}. Choose from {', '.join(names)}."
        )
    if given.first_call:
        print(first_call_seconds(given.rows[0], given.first_call))
    elif given.warm:
        print(json.dumps(warm_seconds(given.rows[0], given.backends, given.rounds)))
    else:
        print_table(given.rows, given.backends, given.rounds)


def print_table(rows: list[str], backends: list[str], rounds: int) -> None:
    is_compared = set(backends) == set(BACKENDS)
    columns = ["model", *(f"{name}, ms" for name in ("eager", *backends))]
    columns += [f"{name} cold, s" for name in backends]
    columns += ["warm, uop / inductor", "cold, uop / inductor"] * is_compared
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|", flush=True)
    for row in rows:
        warm, cold = measure(row, backends, rounds)
        cells = [f"{seconds * 1e3:.1f}" for seconds in warm.values()]
        cells += [f"{seconds:.1f}" for seconds in cold.values()]
        cells += [f"{x['uop'] / x['inductor']:.2f}" for x in (warm, cold) if is_compared]
        print(f"| {' | '.join([row, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
