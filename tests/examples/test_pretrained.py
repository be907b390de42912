"""The chat and the picture classifier against transformers, with the real models."""

import chat
import hub
import numpy as np
import pytest
import resnet
import torch
import transformers
from matplotlib import cbook
from PIL import Image

import uop

QUESTIONS = ["What is the capital of France?", "And of Italy?"]


@pytest.mark.slow
def test_the_chat_answers_as_transformers_does(capsys):
    folder = hub.find_folder(chat.DEFAULT_MODEL, chat.FILES)
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat.DEFAULT_MODEL)
    messages = []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        given = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        prompt = given["input_ids"][0]
        tokens = peer.generate(**given, max_new_tokens=30, do_sample=False)[0, len(prompt) :]
        answer = tokenizer.decode(tokens, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})

    chat.main([*QUESTIONS, "--tokens=30"])
    assert capsys.readouterr().out == "".join(f"{x['content']}\n" for x in messages[1::2])
    scores = chat.load_model(folder)(uop.asarray(prompt.numpy()), 0).numpy()
    expected = peer(prompt[None]).logits[0, -1].detach().numpy()
    np.testing.assert_allclose(scores, expected, atol=1e-3, rtol=1e-4)


def test_a_tiny_llama_scores_as_transformers_does_through_its_cache(tmp_path):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        hidden_size=32,
        intermediate_size=48,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_hidden_layers=2,
        vocab_size=19,
        initializer_range=0.3,
        rope_theta=1e4,
    )
    peer = transformers.LlamaForCausalLM(config).eval()
    peer.save_pretrained(tmp_path)
    tokens = [3, 1, 4, 1, 5, 9, 2, 6]
    expected = peer(torch.tensor([tokens])).logits[0].detach().numpy()
    step = uop.jit(chat.load_model(tmp_path))
    for start, end in [(0, 5), (5, 6), (6, 7), (7, 8)]:
        scores = step(uop.asarray(tokens[start:end]), start).numpy()
        np.testing.assert_allclose(scores, expected[end - 1], atol=1e-4)


def test_resnet_scores_a_picture_as_transformers_does(tmp_path):
    folder = hub.find_folder(resnet.DEFAULT_MODEL, resnet.FILES)
    path = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    prepare = transformers.ConvNextImageProcessorPil.from_pretrained(folder)
    pixels = prepare(Image.open(path), return_tensors="pt")["pixel_values"]
    peer = transformers.ResNetForImageClassification.from_pretrained(folder).eval()
    expected = peer(pixels).logits.detach().numpy()

    scores = uop.jit(resnet.load_model(folder))(resnet.read_picture(path, folder)).numpy()
    np.testing.assert_allclose(scores, expected, atol=1e-3, rtol=1e-4)
    (tmp_path / "notes.jpg").write_text("no picture")
    with pytest.raises(SystemExit, match=r"notes\.jpg cannot be read as a picture"):
        resnet.main([str(tmp_path / "notes.jpg")])
