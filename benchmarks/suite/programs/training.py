"""The training examples' networks, from one source and one set of weights, in uop or PyTorch."""

import importlib
import math
import sys
import types

import numpy as np
from from_examples import EXAMPLES


def training_step(library, network, inputs, labels, wrap_loss=lambda loss: loss):
    """A function that takes one step of AdamW, and returns the loss from before it."""
    module = importlib.import_module(library)
    networks = types.ModuleType(f"networks_in_{library}")
    sys.modules[networks.__name__] = networks  # The guards of torch.compile import it by name.
    exec((EXAMPLES / "networks.py").read_text().replace("uop", library), vars(networks))
    model = getattr(networks, network)()
    weights = {name: module.asarray(x) for name, x in _weights(model)}
    model.load_state_dict(model.state_dict() | weights)
    for layer in model.modules():
        if type(layer).__name__ == "Dropout":
            layer.p = 0.0  # The libraries draw different numbers.
    optimizer = importlib.import_module(f"{library}.optim").AdamW(model.parameters(), fused=True)
    inputs, labels = module.asarray(inputs), module.asarray(labels.ravel())

    @wrap_loss
    def loss_of(inputs, labels):
        scores = model(inputs)
        return networks.F.cross_entropy(scores.reshape(-1, scores.shape[-1]), labels)

    def step():
        loss = loss_of(inputs, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def _weights(model):
    random = np.random.default_rng(0)
    for name, shape in sorted((name, tuple(x.shape)) for name, x in model.named_parameters()):
        if len(shape) > 1:
            yield name, random.standard_normal(shape, np.float32) / math.prod(shape[1:]) ** 0.5
        else:
            yield name, np.full(shape, name.endswith("weight"), np.float32)
