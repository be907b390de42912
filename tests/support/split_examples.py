"""Small runs of the three sharded examples, and what one plain device or NumPy gives for them."""

import json

import data_parallel
import gpt2
import gpt2_split
import heat
import numpy as np

import uop

PLATE, HEAT_STEPS = 19, 12
TRAINING = {"batch": 50, "width": 16}
STEPS = 6
PROMPT, TOKENS = [3, 1, 4], 6
CONFIG = gpt2.Config(1, 4, 16, 32, 11, 1e-5, None)


def heated(size, steps):
    angles = np.linspace(0, np.pi, size)
    plate = np.outer(np.sin(2 * angles), np.sin(3 * angles))
    for _ in range(steps):
        around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] += 0.2 * (around - 4 * plate[1:-1, 1:-1])
    return plate


def write_tiny_gpt2(folder):
    width, rng = CONFIG.n_embd, np.random.default_rng(0)
    shapes = {"wte.weight": (CONFIG.vocab_size, width), "wpe.weight": (CONFIG.n_positions, width)}
    linears = zip(gpt2.PROJECTIONS, [(1, 3), (1, 1), (1, 4), (4, 1)], strict=True)
    for name, (inputs, outputs) in linears:
        shapes[f"h.0.{name}.weight"] = (inputs * width, outputs * width)
        shapes[f"h.0.{name}.bias"] = (outputs * width,)
    for name in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
        shapes |= {f"{name}.weight": (width,), f"{name}.bias": (width,)}
    weights = {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    uop.save({name: uop.asarray(x) for name, x in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG._asdict()))


def losses(devices, steps=STEPS, checkpoint=None):
    return dict(data_parallel.train(devices, steps, **TRAINING, checkpoint=checkpoint))


def decoded(model):
    """The scores after the prompt, and the tokens that follow it."""
    scores = model.logits(uop.asarray(PROMPT), 0, model.new_cache(len(PROMPT)))
    return scores.tolist(), list(model.generate(PROMPT, TOKENS))


def write_expected(folder):
    write_tiny_gpt2(folder)
    expected = {"losses": losses(["cpu"]), "gpt2": decoded(gpt2.GPT2(folder))}
    uop.save(expected, folder / "expected.safetensors")


def check_heat(devices):
    plate = heat.first_temperatures(PLATE, devices)
    with uop.profile() as profile:
        for _ in range(HEAT_STEPS):
            heat.step(plate)
    assert {transfer.kind for transfer in profile.transfers} == {"halo"}
    np.testing.assert_allclose(plate.numpy(), heated(PLATE, HEAT_STEPS), atol=1e-5)


def check_training(devices, folder, steps, checkpoint=None):
    """Gives the steps that it took."""
    expected = uop.load(folder / "expected.safetensors")["losses"]
    found = losses(devices, steps, checkpoint)
    np.testing.assert_allclose(list(found.values()), [expected[n] for n in found], rtol=1e-4)
    return list(found)


def check_gpt2(devices, folder):
    scores, tokens = uop.load(folder / "expected.safetensors")["gpt2"]
    model = gpt2_split.SplitGPT2(folder, devices)
    with uop.profile() as profile:
        found = decoded(model)
    np.testing.assert_allclose(found[0], scores, atol=1e-4)
    assert found[1] == tokens
    largest_activation = len(PROMPT) * CONFIG.n_embd * 4
    assert 0 < max(transfer.bytes for transfer in profile.transfers) <= largest_activation
