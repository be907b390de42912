"""A training step of each example network in uop and in PyTorch: its time and its peak memory.

Both run the same source from the same weights, and must give the same first losses.
"""

from __future__ import annotations

import argparse
import importlib
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from from_examples import EXAMPLES
from timing import median_seconds

LIBRARIES = ("uop", "torch")
MODELS = {"cnn": "CNN, 128 pictures", "transformer": "transformer, 16 x 128 tokens"}
STEPS = 10
"""Steps before the peak is read."""


class Trainer:
    def __init__(self, library: str, name: str) -> None:
        self.library = module = importlib.import_module(library)
        networks: dict[str, Any] = {"__name__": "networks"}
        exec((EXAMPLES / "networks.py").read_text().replace("uop", library), networks)
        rng = np.random.default_rng(0)
        if name == "cnn":
            self.model = networks["convolutional_network"]()
            data = rng.standard_normal((128, 1, 28, 28), np.float32), rng.integers(0, 10, 128)
        else:
            self.model = networks["Transformer"]()
            data = rng.integers(0, 256, (16, 128)), rng.integers(0, 256, 16 * 128)
        self.inputs, self.labels = map(module.asarray, data)
        optimizers = importlib.import_module(f"{library}.optim")
        self.optimizer = optimizers.AdamW(self.model.parameters(), fused=True)
        self.loss = importlib.import_module(f"{library}.nn.functional").cross_entropy
        self.step: Callable[..., Any] = module.jit(self._step) if library == "uop" else self._step

    def _step(self, inputs: Any, labels: Any) -> Any:
        scores = self.model(inputs)
        loss = self.loss(scores.reshape(-1, scores.shape[-1]), labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def __call__(self) -> float:
        return float(self.step(self.inputs, self.labels).item())

    def set_dropout(self, rate: float) -> None:
        for layer in self.model.modules():
            if type(layer).__name__ == "Dropout":
                layer.p = rate


def checked_trainers(name: str) -> dict[str, Trainer]:
    ours, theirs = trainers = [Trainer(library, name) for library in LIBRARIES]
    start = {key: ours.library.asarray(x.numpy()) for key, x in theirs.model.state_dict().items()}
    ours.model.load_state_dict(start)
    losses = []
    for trainer in trainers:
        trainer.set_dropout(0.0)  # The libraries draw different numbers.
        losses.append([trainer() for _ in range(3)])
        trainer.set_dropout(0.2)
    np.testing.assert_allclose(*losses, rtol=1e-3, err_msg=name)
    return dict(zip(LIBRARIES, trainers, strict=True))


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024


def print_memory(library: str, name: str) -> None:
    """This process's peak, and how much of it came after the library had given a first result."""
    module = importlib.import_module(library)
    (module.ones((64, 64)) @ module.ones((64, 64))).sum().item()
    started = _status("VmRSS")
    trainer = Trainer(library, name)
    for _ in range(STEPS):
        trainer()
    print(_status("VmHWM"), _status("VmHWM") - started)


def row(label: str, ours: float, theirs: float) -> str:
    verdict = "met" if ours <= theirs else "MISSED"
    return f"| {label} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | 1, {verdict} |"


def report(names: list[str], rounds: int) -> Iterator[str]:
    yield "| a step with AdamW, float32 | uop | PyTorch | ratio | target |\n" + "| --- " * 5 + "|"
    for name in names:
        seconds = median_seconds(checked_trainers(name), rounds)
        yield row(f"{MODELS[name]}: time in ms", *(seconds[x] * 1e3 for x in LIBRARIES))
        commands = ([sys.executable, __file__, name, "--memory", x] for x in LIBRARIES)
        printed = [subprocess.check_output(command).split() for command in commands]
        for label, sizes in zip(
            ("peak", "peak over start-up"), zip(*printed, strict=True), strict=True
        ):
            yield row(f"{name}: {label}, in MB", *(int(size) / 1e6 for size in sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=MODELS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", choices=LIBRARIES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.memory:
        print_memory(arguments.memory, arguments.only)
        return
    for line in report([arguments.only] if arguments.only else list(MODELS), arguments.rounds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
