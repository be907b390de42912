"""Times ONNX models in uop beside ONNX Runtime, after checking that their results agree.

ResNet-50 and BERT are exported from PyTorch with seeded weights, and kept in build/onnx/.
"""

from __future__ import annotations

import argparse
import statistics
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
from timing import median_seconds

import uop

FOLDER = Path(__file__).parents[1] / "build" / "onnx"
TOLERANCE = 1e-4
"""Of the largest difference, over the largest value."""


def _export(model, inputs, axes, path: Path, *, dynamo: bool) -> Path:
    import torch

    class Outputs(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values):
            return self.model(**dict(zip(inputs, values, strict=True))).to_tuple()

    path.parent.mkdir(parents=True, exist_ok=True)
    dynamic = (
        {"dynamic_shapes": (tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for _ in inputs),)}
        if dynamo
        else {"dynamic_axes": dict.fromkeys(inputs, axes)}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = tuple(map(torch.from_numpy, inputs.values()))
        options = {"input_names": list(inputs), "dynamo": dynamo, "verbose": False, **dynamic}
        torch.onnx.export(Outputs().eval(), example, path, **options)
    return path


def export_bert(path: Path, *, dynamo: bool = True, **config) -> Path:
    import torch
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    model = BertModel(BertConfig(**config))
    return _export(model, tokens(2, 9), {0: "batch", 1: "length"}, path, dynamo=dynamo)


def export_resnet(path: Path, *, dynamo: bool = True, side: int = 224, **config) -> Path:
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000, **config))
    return _export(model, images(2, side), {0: "batch"}, path, dynamo=dynamo)


def tokens(batch: int, length: int) -> dict[str, np.ndarray]:
    """The last row ends in padding."""
    ids = np.random.default_rng(0).integers(0, 1000, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, length - length // 4 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


def images(batch: int, side: int = 224) -> dict[str, np.ndarray]:
    shape = (batch, 3, side, side)
    return {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}


def model_file(name: str) -> Path:
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = FOLDER / f"{name}.onnx"
    return path if path.exists() else {"bert": export_bert, "resnet50": export_resnet}[name](path)


WORKLOADS = {
    "minilm": (tokens, [(1, 128), (8, 64)]),
    "bert": (tokens, [(1, 128), (4, 128)]),
    "resnet50": (images, [(1,), (8,)]),
}


def open_session(path: Path, threads: int | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run(model, inputs) -> list[np.ndarray]:
    return [output.numpy() for output in model(inputs).values()]


def check(model, session, inputs) -> None:
    for actual, expected in zip(run(model, inputs), session.run(None, inputs), strict=True):
        bound = TOLERANCE * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, strict=True)


def compare(name: str, rounds: int) -> list[float]:
    path = model_file(name)
    model, session = uop.onnx.load(path), open_session(path, uop.current_options().threads)
    make_inputs, sizes = WORKLOADS[name]
    ratios = []
    for size in sizes:
        inputs = make_inputs(*size)
        check(model, session, inputs)
        calls = {
            "uop": lambda inputs=inputs: run(model, inputs),
            "ort": lambda inputs=inputs: session.run(None, inputs),
        }
        ours, theirs = median_seconds(calls, rounds).values()
        ratios.append(ours / theirs)
        shown = " x ".join(map(str, size))
        print(f"| {name} | {shown} | {ours * 1e3:.1f} | {theirs * 1e3:.1f} | {ratios[-1]:.2f} |")
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.models) - set(WORKLOADS):
        parser.error(f"there is no model {min(unknown)!r}")
    print("| model | size | uop, ms | ONNX Runtime, ms | ratio |\n| --- | --- | --- | --- | --- |")
    ratios = [ratio for name in options.models for ratio in compare(name, options.rounds)]
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
