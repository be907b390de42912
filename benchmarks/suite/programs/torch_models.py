"""The models in PyTorch and transformers. Each function returns the call to time.

`wrap` is `torch.compile`, or does nothing.
"""

import itertools

import torch
from from_examples import import_example

from suite.programs.training import training_step

FILES = ("config.json", "model.safetensors")
DECODERS = {"GPT-2": "openai-community/gpt2", "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct"}


def _pretrained(kind, name, dtype):
    import transformers

    transformers.logging.disable_progress_bar()
    folder = import_example("hub").find_folder(name, FILES)
    return getattr(transformers, kind).from_pretrained(folder, dtype=dtype).eval()


def resnet(wrap, pictures):
    """With the channels last, and frozen weights if compiled, as PyTorch's guides advise."""
    model = _pretrained("ResNetForImageClassification", "microsoft/resnet-50", torch.float32)
    model = model.to(memory_format=torch.channels_last)
    pictures = torch.tensor(pictures).contiguous(memory_format=torch.channels_last)
    forward = wrap(lambda x: model(x).logits, freezing=True)
    return torch.no_grad()(lambda: forward(pictures))


def train(wrap, inputs, labels, *, network):
    step = training_step("torch", network, inputs, labels, wrap)
    return lambda: step().item()


def decode(wrap, tokens, *, model, dtype):
    """A call reads the next of the given tokens, and finds the likeliest to follow it."""
    network = wrap(_pretrained("AutoModelForCausalLM", DECODERS[model], getattr(torch, dtype)))
    positions, cache = itertools.cycle(enumerate(torch.tensor(tokens)[:, None, None])), None

    @torch.inference_mode()
    def call():
        nonlocal cache
        start, token = next(positions)
        output = network(token, cache=cache if start else None, use_cache=True)
        cache, scores = output.cache, output.logits[0, -1].float()
        scores.argmax().item()
        return scores - scores.mean()

    return call
