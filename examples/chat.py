"""Chats with SmolLM2, or another small Llama: python examples/chat.py ["QUESTION"].

The modules have the names of the weights in the model's file, so `load_state_dict` fills them. One
traced step reads new tokens, updates the cache of keys and values in place, and picks the next.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from command_line import InputError, add_device, running
from hub import find_folder, load_tokenizer, print_tokens, read_config

import uop
import uop.nn.functional as F
from uop import Tensor, nn

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
IMPLEMENTED = {
    "model_type": "llama",
    "hidden_act": "silu",
    "rope_scaling": None,
    "rope_type": "default",
}
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
POSITIONS = 2048


class Config(NamedTuple):
    """Named as in `config.json`."""

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    num_hidden_layers: int
    vocab_size: int
    rms_norm_eps: float
    rope_theta: float
    tie_word_embeddings: bool
    eos_token_id: int


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def _rotated(x: Tensor, angles: Tensor) -> Tensor:
    """Each feature of a head's first half turns with its twin in the second."""
    half = x.shape[-1] // 2
    first, second, cos, sin = x[..., :half], x[..., half:], uop.cos(angles), uop.sin(angles)
    turned = first * cos - second * sin, second * cos + first * sin
    return uop.concat(turned, axis=-1).astype(x.dtype)


class Attention(nn.Module):
    def __init__(self, config: Config, positions: int) -> None:
        super().__init__()
        width, self.groups = config.hidden_size, config.num_key_value_heads
        self.size = width // config.num_attention_heads
        self.q_proj, self.o_proj = _linear(width, width), _linear(width, width)
        self.k_proj, self.v_proj = (_linear(width, self.groups * self.size) for _ in range(2))
        for name in ("keys", "values"):
            cache = uop.zeros((self.groups, 1, positions, self.size))
            self.register_buffer(name, cache, persistent=False)

    def forward(self, x: Tensor, start: int, angles: Tensor) -> Tensor:
        length = len(x)
        end = start + length
        query, key, value = (  # Each is (groups, heads in a group, length, size).
            uop.moveaxis(layer(x).reshape(length, self.groups, -1, self.size), 0, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        self.keys[:, :, start:end] = _rotated(key, angles)
        self.values[:, :, start:end] = value
        mask = uop.arange(end) <= uop.arange(start, end)[:, None] if length > 1 else None
        mixed = F.scaled_dot_product_attention(
            _rotated(query, angles), self.keys[:, :, :end], self.values[:, :, :end], mask
        )
        return self.o_proj(uop.moveaxis(mixed, 2, 0).reshape(length, -1))


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = _linear(width, hidden), _linear(width, hidden)
        self.down_proj = _linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config: Config, positions: int) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config, positions)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = FeedForward(config.hidden_size, config.intermediate_size)

    def forward(self, x: Tensor, start: int, angles: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), start, angles)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Config, positions: int = POSITIONS) -> None:
        super().__init__()
        self.config, self.positions = config, positions
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(
            [Layer(config, positions) for _ in range(config.num_hidden_layers)]
        )
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = _linear(config.hidden_size, config.vocab_size)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.embed_tokens.weight

    def forward(self, tokens: Tensor, start: int) -> Tensor:
        """The scores of the token after `tokens`, which follow `start` tokens in the cache."""
        half = self.config.hidden_size // self.config.num_attention_heads // 2
        rates = self.config.rope_theta ** (uop.arange(half) / -half)
        angles = uop.arange(start, start + len(tokens))[:, None] * rates
        x = self.embed_tokens(tokens)
        for layer in self.layers:
            x = layer(x, start, angles)
        return self.lm_head(self.norm(x[-1]))


def load_model(folder: Path, dtype: uop.DType = uop.float32) -> Llama:
    model = Llama(read_config(folder / "config.json", Config, "Llama", IMPLEMENTED))
    model.to(dtype).requires_grad_(False)
    weights = uop.load(folder / "model.safetensors")
    model.load_state_dict({name.removeprefix("model."): x for name, x in weights.items()})
    return model


class Chat:
    """A conversation in the ChatML format. The model reads each token once."""

    def __init__(self, model: Llama, tokenizer: Any, system: str = SYSTEM) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.step = uop.jit(lambda tokens, start: model(tokens, start).argmax(keepdims=True))
        self.read = 0
        self.unread = self._encode(f"<|im_start|>system\n{system}<|im_end|>\n")

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

    def answer(self, question: str, most: int) -> Iterator[int]:
        """The likeliest tokens, each as soon as it is known."""
        turn = self._encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
        if self.read + len(self.unread) + len(turn) + most > self.model.positions:
            raise InputError(f"the conversation would exceed {self.model.positions} tokens")
        self.unread += turn
        for _ in range(most):
            token = self.step(uop.asarray(self.unread), self.read).item()
            self.read, self.unread = self.read + len(self.unread), []
            if token == self.model.config.eos_token_id:
                break
            self.unread = [token]
            yield token
        self.unread += self._encode("<|im_end|>\n")


def _typed_lines() -> Iterator[str]:
    try:
        while True:
            yield input("> ")
    except (EOFError, KeyboardInterrupt):
        print()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Chat with a small Llama. Ctrl-D ends it.")
    parser.add_argument("questions", nargs="*", help="ask these, instead of reading the terminal")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the hub")
    parser.add_argument("--tokens", type=int, default=200, help="the most in an answer (200)")
    parser.add_argument("--bfloat16", action="store_true", help="half the memory")
    add_device(parser)
    arguments = parser.parse_args(argv)
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")
    with running(arguments.device):
        folder = find_folder(arguments.model, FILES)
        model = load_model(folder, uop.bfloat16 if arguments.bfloat16 else uop.float32)
        chat = Chat(model, load_tokenizer(folder))
        for question in filter(str.strip, arguments.questions or _typed_lines()):
            print_tokens(chat.answer(question, arguments.tokens), chat.tokenizer)


if __name__ == "__main__":
    main()
