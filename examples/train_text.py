"""Trains a small transformer on the bytes of a text file, and lets it write."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from command_line import InputError, add_device, running
from networks import Transformer
from numpy.typing import NDArray
from tqdm import tqdm

import uop
import uop.nn.functional as F
from uop import Tensor, nn, optim

BATCH, CONTEXT = 16, 128
RATE, WARM_UP = 2e-3, 20


def batches(text: bytes, steps: int, context: int = CONTEXT) -> Iterator[NDArray[np.int64]]:
    """Random stretches of the text, each one byte longer than the context."""
    tokens, rng = np.frombuffer(text, np.uint8), np.random.default_rng(0)
    for _ in range(steps):
        starts = rng.integers(0, len(tokens) - context, (BATCH, 1))
        yield tokens[starts + np.arange(context + 1)].astype(np.int64)


def rate_factor(step: int, steps: int) -> float:
    return min((step + 1) / WARM_UP, 1.0) * (1 - 0.9 * step / steps)


def train(model: nn.Module, text: bytes, steps: int, context: int = CONTEXT) -> Iterator[float]:
    """The loss of each step."""
    optimizer = optim.AdamW(model.parameters(), lr=RATE)
    schedule = optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, steps))

    @uop.jit
    def learn(tokens: Tensor) -> Tensor:
        scores = model(tokens[:, :-1])
        loss = F.cross_entropy(scores.reshape(-1, scores.shape[-1]), tokens[:, 1:].reshape(-1))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    for tokens in batches(text, steps, context):
        yield learn(tokens).item()
        schedule.step()


def write(model: nn.Module, start: bytes, count: int) -> bytes:
    """`count` bytes that could follow `start`, which fills the context."""

    @uop.jit
    def sample(tokens: Tensor) -> Tensor:
        scores = model(tokens[None])[0, -1]
        # With Gumbel noise added, the largest score is a sample of softmax(scores / 0.7).
        return (scores - 0.7 * uop.log(-uop.log(uop.random.uniform(scores.shape)))).argmax()

    written = list(start)
    with uop.no_grad():
        for _ in range(count):
            written.append(sample(np.array(written[-len(start) :])).item())
    return bytes(written[len(start) :])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    add_device(parser)
    arguments = parser.parse_args(argv)
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    with running(arguments.device):
        text = arguments.file.read_bytes()
        if len(text) <= CONTEXT:
            raise InputError(f"{arguments.file} has {len(text)} bytes, and needs over {CONTEXT}")
        uop.random.seed(0)
        model = Transformer(context=CONTEXT)
        bar = tqdm(train(model, text, arguments.steps), total=arguments.steps, unit="step")
        for loss in bar:
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        print(write(model, text[:CONTEXT], 400).decode(errors="replace"))


if __name__ == "__main__":
    main()
