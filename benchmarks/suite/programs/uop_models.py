"""The models in uop, as the examples have them. Each function returns the call to time."""

import itertools

from from_examples import import_example

import uop
from suite.programs.training import training_step


def resnet(pictures):
    example = import_example("resnet")
    model = example.load_model(example.find_folder(example.DEFAULT_MODEL, example.FILES))
    forward, pictures = uop.jit(model), uop.asarray(pictures)
    return lambda: forward(pictures).realize()


def train(inputs, labels, *, network):
    step = uop.jit(training_step("uop", network, inputs, labels))
    return lambda: step().item()


def decode(tokens, *, model, dtype):
    """A call reads the next of the given tokens, and finds the likeliest to follow it."""
    example = import_example("gpt2" if model == "GPT-2" else "chat")
    folder = example.find_folder(example.DEFAULT_MODEL, example.FILES)
    if model == "GPT-2":
        network = example.GPT2(folder, getattr(uop, dtype))
        cache = network.new_cache(len(tokens))

        def scores_of(token, start):
            return network.logits(token, start, cache)
    else:
        scores_of = example.load_model(folder, getattr(uop, dtype))

    @uop.jit
    def step(token, start):
        scores = scores_of(token, start).astype(uop.float32)
        return scores - scores.mean(), scores.argmax()

    positions = itertools.cycle(enumerate([uop.asarray([token]) for token in tokens.tolist()]))

    def call():
        start, token = next(positions)
        scores, likeliest = step(token, start)
        likeliest.item()
        return scores

    return call
