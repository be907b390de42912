"""Continues a prompt with GPT-2, whose weights are split across devices or ranks.

python examples/gpt2_split.py "PROMPT"
python examples/gpt2_split.py "PROMPT" --devices cpu:0 cpu:1
mpiexec -n 2 python examples/gpt2_split.py "PROMPT"

The model is that of gpt2.py. Each shard has some heads, some hidden features and some of the
vocabulary, so a layer takes two all-reduces of its output and moves no weight.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from command_line import add_devices, running
from gpt2 import DEFAULT_MODEL, GPT2, LayerCache, find_model, stream
from hub import load_tokenizer

import uop
import uop.nn.functional as F
from uop import Tensor

# In the file, a linear layer is (in, out). What is not named here is copied to every shard.
AXES = {
    "*wte.weight": 0,
    "*.attn.c_attn.weight": 1,
    "*.attn.c_proj.weight": 0,
    "*.mlp.c_fc.weight": 1,
    "*.mlp.c_fc.bias": 0,
    "*.mlp.c_proj.weight": 0,
}


class SplitGPT2(GPT2):
    def __init__(self, folder: Path, devices: Sequence[str]) -> None:
        super().__init__(folder, devices=devices, axes=AXES)  # A rank reads only its own parts.
        self.devices, heads, width = devices, self.config.n_head, self.config.n_embd
        # Attention's weights are cut again, between heads. Queries, keys and values come in turn.
        shapes = {
            "c_attn.weight": (3, heads, -1, width),
            "c_attn.bias": (3, heads, -1),
            "c_proj.weight": (width, heads, -1),
        }
        for name, weight in self.weights.items():
            if shape := shapes.get(name.partition(".attn.")[2]):
                self.weights[name] = weight.reshape(shape).shard(devices, axis=1).realize()

    def _linear(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        if name.endswith("c_attn"):
            return uop.vecdot(x[:, None, None, None], weight) + bias
        return F.linear(x, weight.reshape(len(weight), -1), bias)

    def new_cache(self, positions: int) -> list[LayerCache]:
        return [
            LayerCache(*(half.shard(self.devices, axis=0) for half in cache))
            for cache in super().new_cache(positions)
        ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Continue a prompt with a split GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the hub")
    parser.add_argument("--tokens", type=int, default=50, help="the most to generate (50)")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, is greedy")
    add_devices(parser)
    arguments = parser.parse_args(argv)
    world = uop.world()
    with running():
        folder = find_model(arguments.model)
        tokenizer = load_tokenizer(folder)
        model = SplitGPT2(folder, arguments.devices or world.devices())
        # Every rank generates the same tokens, and one prints them.
        with redirect_stdout(sys.stdout if world.rank == 0 else None):
            stream(model, tokenizer, arguments.prompt, arguments.tokens, arguments.temperature)


if __name__ == "__main__":
    main()
