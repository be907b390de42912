"""The GPT-2 example against transformers: the real model, and a tiny one for the edges."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gpt2
import numpy as np
import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import uop

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt2.py"
PROMPT = "The meaning of life is"
COUNT = 20


def greedy(peer, prompt, count):
    """The tokens that transformers chooses, and the logits that it chooses them from."""
    ids = torch.tensor([prompt])
    result = peer.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=count,
        do_sample=False,
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result.sequences[0, len(prompt) :].tolist(), torch.cat(result.logits).numpy()


class TestRealModel:
    @pytest.fixture(scope="class")
    @staticmethod
    def folder():
        return gpt2.find_model()

    @pytest.fixture(scope="class")
    @staticmethod
    def prompt(folder):
        return gpt2.load_tokenizer(folder).encode(PROMPT).ids

    @pytest.fixture(scope="class")
    @staticmethod
    def expected(folder, prompt):
        """The logits are in float64: at one step, PyTorch's float32 is itself off by too much."""
        peer = GPT2LMHeadModel.from_pretrained(folder).eval()
        tokens, _ = greedy(peer, prompt, COUNT)
        with torch.no_grad():
            logits = peer.double()(torch.tensor([prompt + tokens[:-1]])).logits
        return tokens, logits[0, -COUNT:].numpy()

    def test_logits_agree_with_transformers_at_every_step(self, folder, prompt, expected):
        other = gpt2.load_tokenizer(folder).encode("Hello, my name is").ids
        in_float32 = greedy(GPT2LMHeadModel.from_pretrained(folder).eval(), other, COUNT)
        model = gpt2.GPT2(folder)
        logits = uop.jit(model.logits)
        for first, steps in [(prompt, expected), (other, in_float32)]:
            new, start, cache = first, 0, model.new_cache(len(first) + COUNT)
            for token, wanted in zip(*steps, strict=True):
                found = logits(uop.asarray(new), start, cache).numpy()
                np.testing.assert_allclose(found, wanted, atol=1e-3, rtol=1e-4)
                assert found.argmax() == token
                new, start = [token], start + len(new)

    def test_bfloat16_weights_are_read_at_half_the_bytes(self, folder, prompt, expected):
        model, wanted = gpt2.GPT2(folder, uop.bfloat16), expected[1][0]
        with uop.profile() as profile:
            found = model.logits(uop.asarray(prompt), 0, model.new_cache(len(prompt))).numpy()
        np.testing.assert_allclose(found - found.mean(), wanted - wanted.mean(), atol=0.5)
        weights = sum(weight.size for weight in model.weights.values())
        assert sum(launch.bytes for launch in profile.launches) < 2.2 * weights

    @pytest.mark.slow
    @pytest.mark.parametrize("target", [None, "gpu"])
    def test_opencl_gives_the_same_tokens(self, folder, prompt, expected, target):
        with uop.options(device="opencl", target=target):
            assert list(gpt2.GPT2(folder).generate(prompt, COUNT)) == expected[0]

    def test_the_script_prints_the_same_text_and_a_speed_without_torch(self, folder, expected):
        command = [sys.executable, "-X", "importtime", EXAMPLE, PROMPT, "--tokens", str(COUNT)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[-2000:]
        assert done.stdout.startswith(PROMPT + gpt2.load_tokenizer(folder).decode(expected[0]))
        assert re.search(rf"\n{COUNT} tokens, [\d.]+ tokens per second", done.stdout)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "tokenizers" in imported
        assert not imported & {"torch", "transformers"}


@pytest.fixture(scope="module")
def peer():
    torch.manual_seed(0)
    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 16, "n_positions": 80, "vocab_size": 11}
    config = GPT2Config(**sizes, initializer_range=0.4, bos_token_id=None, eos_token_id=None)
    return GPT2LMHeadModel(config).eval()


@pytest.fixture(scope="module")
def tiny(peer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    peer.save_pretrained(folder)
    shutil.copy(gpt2.find_model() / "tokenizer.json", folder)
    return folder


@pytest.mark.parametrize("prompt", [[3], [1, 4, 1, 5]])
def test_tokens_agree_up_to_the_last_position_with_no_late_compiles(peer, tiny, prompt):
    count = 80 - len(prompt)
    tokens = gpt2.GPT2(tiny).generate(prompt, count)
    found = [next(tokens), next(tokens)]
    with uop.profile() as later:
        found += tokens
    assert found == greedy(peer, prompt, count)[0]
    assert later.launches
    assert not later.compiles


def test_samples_follow_the_softmax_at_the_temperature(peer, tiny):
    model, draws = gpt2.GPT2(tiny), 600
    uop.random.seed(0)
    cache = model.new_cache(1)
    samples = [model.step(uop.asarray([3]), 0, cache, 2.0).item() for _ in range(draws)]
    chances = torch.softmax(torch.tensor(greedy(peer, [3], 1)[1][0]) / 2, 0).numpy()
    assert np.abs(np.bincount(samples, minlength=11) / draws - chances).max() < 0.06


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "the prompt is empty"),
        (["a" + " a" * 99], "100 tokens and 50 new ones exceed the model's 80 positions"),
        (["a", "--tokens", "0"], "at least 1, not 0"),
        (["a", "--temperature", "-1"], "at least 0, not -1"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_printed(tiny, capsys, arguments, message):
    with pytest.raises(SystemExit, match=message):
        gpt2.main([*arguments, "--model", str(tiny)])
    assert capsys.readouterr().out == ""


def changed_config(**fields):
    return lambda data: json.dumps(json.loads(data) | fields).encode()


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("config.json", lambda data: b"{}", "config.json is not the configuration of a GPT-2"),
        ("config.json", changed_config(n_layer=2), r"lacks 12 weights of GPT-2, such as h\.1\."),
        ("config.json", changed_config(activation_function="relu"), "activation_function to 'r"),
        ("model.safetensors", lambda data: data[:-1], "model.safetensors: it is truncated"),
        ("tokenizer.json", lambda data: data[:100], "tokenizer.json is not a tokenizer"),
    ],
)
def test_a_damaged_file_is_named(tiny, tmp_path, file, damage, message):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(SystemExit, match=message):
        gpt2.main(["a", "--model", str(folder)])


def test_a_folder_that_is_missing_or_empty_is_named(tmp_path):
    with pytest.raises(SystemExit, match="absent is not a folder"):
        gpt2.main(["a", "--model", str(tmp_path / "absent")])
    with pytest.raises(SystemExit, match=r"it lacks config\.json, model\.safetensors"):
        gpt2.main(["a", "--model", str(tmp_path)])
