"""Continues a prompt with GPT-2, in uop alone: python examples/gpt2.py "PROMPT".

One traced step reads the new tokens, updates the KV cache in place and chooses the next token. The
cache's filled length is a symbol, so nothing compiles after the second token.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from command_line import InputError, add_device, running
from hub import find_folder, load_tokenizer, print_tokens, read_config

import uop
import uop.nn.functional as F
from uop import Tensor

DEFAULT_MODEL = "openai-community/gpt2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
IMPLEMENTED = {
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
PROJECTIONS = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
CACHE_BLOCK = 64
"""A cache holds a multiple of this many positions, so that similar runs share a trace."""


class Config(NamedTuple):
    """Named as in `config.json`."""

    n_layer: int
    n_head: int
    n_embd: int
    n_positions: int
    vocab_size: int
    layer_norm_epsilon: float
    eos_token_id: int | None


class LayerCache(NamedTuple):
    """Each is `(heads, positions, features of a head)`."""

    keys: Tensor
    values: Tensor


class GPT2:
    def __init__(self, folder: Path, dtype: uop.DType = uop.float32, **placement: Any) -> None:
        """Only the weights have that dtype. `placement` tells `uop.load` where they go."""
        self.config = read_config(folder / "config.json", Config, "GPT-2", IMPLEMENTED)
        self.weights = _read_weights(folder / "model.safetensors", self.config, dtype, **placement)
        self.step = uop.jit(self._step, static="temperature")

    def new_cache(self, positions: int) -> list[LayerCache]:
        config = self.config
        capacity = min(CACHE_BLOCK * math.ceil(positions / CACHE_BLOCK), config.n_positions)
        shape = (config.n_head, capacity, config.n_embd // config.n_head)
        return [LayerCache(uop.zeros(shape), uop.zeros(shape)) for _ in range(config.n_layer)]

    def logits(self, tokens: Tensor, start: int, cache: Sequence[LayerCache]) -> Tensor:
        """The scores of the token after `tokens`, which follow `start` tokens in the cache."""
        embeddings = self.weights["wte.weight"]
        x = F.embedding(tokens, embeddings).astype(uop.float32)
        x = x + self.weights["wpe.weight"][start : start + len(tokens)]
        for number, layer_cache in enumerate(cache):
            layer = f"h.{number}"
            x = x + self._attention(self._norm(x, f"{layer}.ln_1"), layer, start, layer_cache)
            x = x + self._feed_forward(self._norm(x, f"{layer}.ln_2"), layer)
        return F.linear(self._norm(x[-1], "ln_f"), embeddings)

    def _attention(self, x: Tensor, layer: str, start: int, cache: LayerCache) -> Tensor:
        length = len(x)
        end = start + length
        projected = self._linear(x, f"{layer}.attn.c_attn")
        heads = projected.reshape(length, 3, self.config.n_head, -1)
        query, key, value = uop.permute_dims(heads, (1, 2, 0, 3))
        cache.keys[:, start:end] = key
        cache.values[:, start:end] = value
        # A single new token may attend to every position.
        mask = uop.arange(end) <= uop.arange(start, end)[:, None] if length > 1 else None
        mixed = F.scaled_dot_product_attention(
            query, cache.keys[:, :end], cache.values[:, :end], mask
        )
        return self._linear(mixed.swapaxes(0, 1).reshape(length, -1), f"{layer}.attn.c_proj")

    def _feed_forward(self, x: Tensor, layer: str) -> Tensor:
        hidden = F.gelu(self._linear(x, f"{layer}.mlp.c_fc"), approximate="tanh")
        return self._linear(hidden, f"{layer}.mlp.c_proj")

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return F.layer_norm(x, x.shape[-1], weight, bias, self.config.layer_norm_epsilon)

    def _step(
        self, tokens: Tensor, start: int, cache: Sequence[LayerCache], temperature: float
    ) -> Tensor:
        scores = self.logits(tokens, start, cache)
        if temperature > 0:
            # With Gumbel noise added, the largest score is a sample of softmax(scores / T).
            scores = scores - temperature * uop.log(-uop.log(uop.random.uniform(scores.shape)))
        return scores.argmax(keepdims=True)

    def generate(self, prompt: Sequence[int], count: int, temperature: float = 0) -> Iterator[int]:
        """`count` tokens after the prompt, each as soon as it is known. Greedy at temperature 0."""
        if not prompt:
            raise InputError("the prompt is empty: give some text to continue")
        if count < 1:
            raise InputError(f"the number of tokens must be at least 1, not {count}")
        if len(prompt) + count > self.config.n_positions:
            raise InputError(
                f"the prompt's {len(prompt)} tokens and {count} new ones exceed the model's "
                f"{self.config.n_positions} positions: shorten the prompt, or ask for fewer tokens"
            )
        if not 0 <= temperature < math.inf:
            raise InputError(f"the temperature must be finite and at least 0, not {temperature}")
        return self._decode(prompt, count, temperature)

    def _decode(self, prompt: Sequence[int], count: int, temperature: float) -> Iterator[int]:
        cache = self.new_cache(len(prompt) + count)
        tokens, start = uop.asarray(prompt), 0
        for _ in range(count):
            tokens, start = self.step(tokens, start, cache, temperature), start + len(tokens)
            yield tokens.item()


def _read_weights(
    path: Path, config: Config, dtype: uop.DType, **placement: Any
) -> dict[str, Tensor]:
    """A linear layer is `(out, in)`, so that each of its outputs reads one row."""
    layers = [f"h.{number}" for number in range(config.n_layer)]
    linears = [f"{layer}.{name}" for layer in layers for name in PROJECTIONS]
    norms = ["ln_f", *(f"{layer}.{name}" for layer in layers for name in ("ln_1", "ln_2"))]
    wanted = {f"{name}.{part}" for name in (*linears, *norms) for part in ("weight", "bias")}
    wanted |= {"wte.weight", "wpe.weight"}

    stored = uop.load(
        path, keep=lambda name: name.removeprefix("transformer.") in wanted, **placement
    )
    weights = {}
    while stored:  # One at a time, so that only one weight is ever held twice.
        name, weight = stored.popitem()
        name = name.removeprefix("transformer.")
        if name.removesuffix(".weight") in linears:
            weight = weight.T.copy()
        weights[name] = weight.astype(dtype, copy=False).realize()
    if missing := wanted - weights.keys():
        raise InputError(f"{path} lacks {len(missing)} weights of GPT-2, such as {min(missing)}")
    return weights


def find_model(name: str = DEFAULT_MODEL) -> Path:
    return find_folder(name, FILES)


def stream(model: GPT2, tokenizer: Any, prompt: str, count: int, temperature: float) -> None:
    """Print the prompt and its continuation, and then the speed."""
    ids = tokenizer.encode(prompt).ids
    tokens = model.generate(ids, count, temperature)
    print(prompt, end="", flush=True)
    times = [time.perf_counter()]

    def timed() -> Iterator[int]:
        for token in tokens:
            times.append(time.perf_counter())
            if token == model.config.eos_token_id:
                break
            yield token

    print_tokens(timed(), tokenizer)
    report = f"{len(times) - 1} tokens"
    if len(times) > 3:  # The first token reads the prompt, and the second traces the step.
        rate = (len(times) - 3) / (times[-1] - times[2])
        report += f", {rate:.1f} tokens per second after the first two"
        report += f", which took {times[2] - times[0]:.1f} s"
    print(f"\n{report}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Continue a prompt with GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the hub")
    parser.add_argument("--tokens", type=int, default=50, help="the most to generate (50)")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, is greedy")
    parser.add_argument("--seed", type=int, help="makes sampling repeatable")
    parser.add_argument("--bfloat16", action="store_true", help="weights of half the size")
    add_device(parser)
    arguments = parser.parse_args(argv)
    with running(arguments.device):
        if arguments.seed is not None:
            uop.random.seed(arguments.seed % 2**64)
        folder = find_model(arguments.model)
        tokenizer = load_tokenizer(folder)
        model = GPT2(folder, uop.bfloat16 if arguments.bfloat16 else uop.float32)
        stream(model, tokenizer, arguments.prompt, arguments.tokens, arguments.temperature)


if __name__ == "__main__":
    main()
