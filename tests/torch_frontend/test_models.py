"""Models from transformers, in strict mode, against eager. Their weights are random."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import transformers

import uop

TINY = {
    "resnet": {"embedding_size": 4, "hidden_sizes": [16], "depths": [1]},
    "bert": {
        "vocab_size": 50,
        "hidden_size": 16,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    },
    "gpt2": {"vocab_size": 50, "n_embd": 16, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0},
}


def build(name, is_tiny):
    """A model with no dropout, and its inputs."""
    torch.manual_seed(0)
    sizes = TINY[name] if is_tiny else {}
    if name == "resnet":
        side = 16 if is_tiny else 224
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
        return model, {
            "pixel_values": torch.randn(2, 3, side, side),
            "labels": torch.tensor([0, 1]),
        }
    tokens = torch.randint(50, (2, 8 if is_tiny else 64))
    mask = torch.ones_like(tokens)
    mask[0, -3:] = 0
    inputs = {"input_ids": tokens, "attention_mask": mask, "labels": tokens}
    sizes = sizes | ({"num_hidden_layers": 1} if is_tiny else {})
    if name == "bert":
        still = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        return transformers.BertForMaskedLM(transformers.BertConfig(**sizes, **still)), inputs
    still = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **still)), inputs


def compiled(model, device="cpu"):
    return torch.compile(model, backend="uop", options={"strict": True, "device": device})


def distance(got, expected):
    return (got - expected).norm().item()


def kinks(model):
    return [x for x in model.modules() if isinstance(x, torch.nn.ReLU | torch.nn.MaxPool2d)]


def choice_of(kink, x):
    if isinstance(kink, torch.nn.ReLU):
        return x > 0
    return F.max_pool2d(x, kink.kernel_size, kink.stride, kink.padding, return_indices=True)[1]


def follow(choice, kink, inputs, output):
    """A kink's output under another run's choice, which may differ only in a near tie."""
    (x,) = inputs
    if isinstance(kink, torch.nn.ReLU):
        forced = x * choice
    else:
        forced = x.flatten(2).gather(2, choice.flatten(2)).view_as(choice)
    assert (forced - output).abs().max() <= 1e-3 * x.abs().max()
    return forced


def step_against_float64(model, run, inputs):
    """The loss, and each gradient's error and norm, where float64 makes the same choices.

    A gradient jumps where a ReLU's input crosses 0. Rounding tips over about 50 of ResNet-50's, in
    eager too, which moves its gradients by 2%. With the same choices they are within 0.02%.
    """
    exact, choices = copy.deepcopy(model).double(), []
    for kink in kinks(model):
        kink.register_forward_pre_hook(lambda kink, x: choices.append(choice_of(kink, *x)))
    loss = run(**inputs).loss
    for kink, choice in zip(kinks(exact), choices, strict=True):
        kink.register_forward_hook(partial(follow, choice))
    doubled = {key: x.double() if x.is_floating_point() else x for key, x in inputs.items()}
    got = torch.autograd.grad(loss, list(model.parameters()))
    right = torch.autograd.grad(exact(**doubled).loss, list(exact.parameters()))
    return loss, list(map(distance, got, right)), [x.norm().item() for x in right]


@pytest.mark.parametrize(
    "is_tiny", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["tiny", "full"]
)
@pytest.mark.parametrize("name", TINY)
class TestModels:
    def test_inference_matches_eager(self, name, is_tiny):
        model, inputs = build(name, is_tiny)
        del inputs["labels"]
        with torch.no_grad():
            expected, got = model.eval()(**inputs).logits, compiled(model)(**inputs).logits
        assert got.stride() == expected.stride()
        assert distance(got, expected) < 1e-4 * expected.norm()

    def test_a_training_step_gives_eagers_gradients_and_buffers(self, name, is_tiny):
        """Deep gradients round badly in eager too, so each side is held against float64."""
        model, inputs = build(name, is_tiny)
        eager = copy.deepcopy(model)
        # Compiling every backward graph would take too long for each run.
        device = "interp" if is_tiny and name == "bert" else "cpu"
        loss, errors, norms = step_against_float64(model, compiled(model, device), inputs)
        expected, eagers_errors, _ = step_against_float64(eager, eager, inputs)
        torch.testing.assert_close(loss, expected, rtol=1e-4, atol=1e-5)
        # A gradient that is 0 in exact arithmetic, as a key's bias has, is all rounding.
        floor = 1e-6 * max(norms)
        for ours, theirs in zip(errors, eagers_errors, strict=True):
            assert ours <= 3 * theirs + floor
        buffers = [list(each.buffers()) for each in (model, eager)]
        torch.testing.assert_close(*buffers, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_in_float64_resnets_gradients_are_eagers_to_many_digits():
    model, inputs = build("resnet", is_tiny=False)
    inputs["pixel_values"] = inputs["pixel_values"].double()
    weights = list(model.double().parameters())
    got, expected = (
        torch.autograd.grad(each(**inputs).loss, weights) for each in (compiled(model), model)
    )
    for ours, theirs in zip(got, expected, strict=True):
        assert distance(ours, theirs) <= 1e-8 * theirs.norm()


def test_repeated_layers_share_their_kernels():
    layer = torch.nn.Sequential(torch.nn.Linear(520, 520), torch.nn.GELU())
    model = torch.nn.Sequential(*(copy.deepcopy(layer) for _ in range(6)))
    with torch.no_grad(), uop.profile() as profile:
        compiled(model)(torch.randn(67, 520))
    assert 1 <= len(profile.compiles) <= 3 < len(profile.launches)
