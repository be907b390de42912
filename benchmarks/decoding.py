"""GPT-2's greedy decoding in uop and in transformers, and the example's peak memory.

Both are timed from the first token to the last, so neither pays for reading the prompt.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from typing import Any

import torch
from from_examples import EXAMPLES, import_example
from timing import PAUSE
from transformers import GPT2LMHeadModel
from transformers.generation.streamers import BaseStreamer

PROMPT = "The meaning of life is"
TOKENS = 50
SPEED_TARGET = MEMORY_TARGET = 1.5

# A child's peak starts at its parent's size, so the example is the child of a small process.
_PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Arrivals(BaseStreamer):
    """Each generated token, and when it came."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.times: list[float] = []
        self._has_prompt = False

    def add(self, token: int) -> None:
        self.times.append(time.perf_counter())
        self.tokens.append(token)

    def put(self, value: torch.Tensor) -> None:
        if self._has_prompt:
            self.add(int(value))
        self._has_prompt = True

    def end(self) -> None:
        pass

    @property
    def tokens_per_second(self) -> float:
        return (len(self.times) - 1) / (self.times[-1] - self.times[0])


def _from_uop(tokens: Iterable[int]) -> Arrivals:
    arrivals = Arrivals()
    for token in tokens:
        arrivals.add(token)
    return arrivals


def _from_transformers(model: Any, prompt: list[int]) -> Arrivals:
    arrivals, ids = Arrivals(), torch.tensor([prompt])
    with torch.inference_mode():
        model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=TOKENS,
            do_sample=False,
            use_cache=True,
            pad_token_id=model.config.eos_token_id,
            streamer=arrivals,
        )
    return arrivals


def _peak_bytes() -> int:
    """Of the example in a fresh process, which compiles everything."""
    example = [sys.executable, str(EXAMPLES / "gpt2.py"), PROMPT, "--tokens", str(TOKENS)]
    with tempfile.TemporaryDirectory() as cache:
        printed = subprocess.check_output(
            [sys.executable, "-c", _PRINT_PEAK, *example],
            env={**os.environ, "UOP_CACHE_DIR": cache},
        )
    return int(printed) * (1 if sys.platform == "darwin" else 1024)


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def decoding_report(rounds: int) -> list[str]:
    gpt2 = import_example("gpt2")
    folder = gpt2.find_model()
    peak = _peak_bytes()
    prompt = gpt2.load_tokenizer(folder).encode(PROMPT).ids
    model = gpt2.GPT2(folder)
    peer = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32).eval()
    contenders = {
        "uop": lambda: _from_uop(model.generate(prompt, TOKENS)),
        "transformers": lambda: _from_transformers(peer, prompt),
    }
    runs: dict[str, list[Arrivals]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):  # The first round compiles, and is not counted.
        for name, call in contenders.items():
            time.sleep(PAUSE)
            runs[name].append(call())
        found, expected = (runs[name][-1].tokens for name in contenders)
        if found != expected:
            raise AssertionError(f"uop gave the tokens {found}, and transformers {expected}")

    ours, theirs = (
        statistics.median(run.tokens_per_second for run in runs[name][1:]) for name in contenders
    )
    weights = sum(weight.size * weight.dtype.itemsize for weight in model.weights.values())
    speed, memory = ours / theirs, peak / weights
    rows = [
        [f"GPT-2, float32, {TOKENS} greedy tokens", "uop", "compared with", "ratio", "target"],
        ["---"] * 5,
        [
            "decoding, in tokens per second",
            f"{ours:.1f}",
            f"{theirs:.1f} for transformers",
            f"{speed:.2f}",
            f"at least {SPEED_TARGET}, {_verdict(speed >= SPEED_TARGET)}",
        ],
        [
            "peak resident memory, in MB",
            f"{peak / 1e6:.0f}",
            f"{weights / 1e6:.0f} of weights",
            f"{memory:.2f}",
            f"under {MEMORY_TARGET}, {_verdict(memory < MEMORY_TARGET)}",
        ],
    ]
    return [f"| {' | '.join(row)} |" for row in rows]
