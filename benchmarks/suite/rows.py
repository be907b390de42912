"""Every row. The sizes are those of common models and data, and none is chosen for uop's sake.

`shrink` divides the long sides, to check quickly that the suite works.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from suite.row import (
    ARRAY_PEERS,
    NETWORK_PEERS,
    Input,
    Row,
    by,
    integers,
    normal,
    permutation,
    uniform,
)

Side = Callable[[int], int]
WITH_NUMBA = (*ARRAY_PEERS, "numba")
LOOP_PEERS = ("numba", "taichi")
TINYGRAD = ("tinygrad",)
WEIGHTS_READ = {"GPT-2": 123_653_376, "SmolLM2": 134_515_008}
"""For each token: all, but for GPT-2's table of positions."""


def _unary(name: str, program: str, *shape: int) -> Row:
    return Row(name, by(*shape), program, (normal(*shape),))


def _filling(row: Row, *shape: int, dtype: str = "float32") -> Row:
    return row._replace(out=(shape, dtype))


def _backward(row: Row, *result: int) -> Row:
    """The gradients for all inputs, from those inputs, so the forward pass is not given."""
    inputs, name = (*row.inputs, normal(*result)), f"{row.name}, backward"
    row = row._replace(name=name, inputs=inputs, form="gradient", flops=2 * row.flops)
    return row._replace(peers=NETWORK_PEERS, reference="torch")


def _elementwise(n: Side) -> Iterator[Row]:
    shape = (n(4096), n(4096))
    yield Row("scaled add", by(*shape), "scaled_add", (normal(*shape),) * 2)
    yield _unary("GELU", "gelu", n(1024), n(3072))
    shape = (n(128), n(1536))
    yield Row("SwiGLU gate", by(*shape), "gate", (normal(*shape),) * 2)
    count = n(1000) ** 2
    prices, years = uniform(count, low=5, high=50), uniform(count, low=0.25, high=5)
    row = Row("Black-Scholes", by(count), "black_scholes", (prices, prices, years))
    yield _filling(row._replace(peers=WITH_NUMBA), count)


def _layer_norm(n: Side) -> Row:
    inputs = (normal(n(4096), 768), normal(768), normal(768))
    return Row("layer norm", by(n(4096), 768), "layer_norm", inputs)


def _reductions(n: Side) -> Iterator[Row]:
    shape = (n(4000), n(4000))
    yield Row("sum", by(*shape), "total", (uniform(*shape),))
    yield _unary("row sums", "row_sums", *shape)
    yield _unary("column sums", "column_sums", *shape)
    yield _unary("variance of the middle axis", "middle_variance", 32, n(500), n(300))
    yield _unary("argmax of rows", "row_argmax", n(4096), n(1000))._replace(tolerance=0)
    yield _unary("softmax", "softmax", n(4096), n(1000))
    yield _layer_norm(n)


def _movement(n: Side) -> Iterator[Row]:
    yield _unary("transpose", "transpose", n(3000), n(4000))._replace(tolerance=0)
    yield _unary("channels to last", "channels_last", n(32), 64, 56, 56)._replace(tolerance=0)
    rows, taken = n(50000), n(32768)
    inputs = (normal(rows, 256), integers(taken, below=rows))
    row = Row("gather rows", f"{taken} of {by(rows, 256)}", "gather", inputs, too_slow=TINYGRAD)
    yield row._replace(read=taken * (256 * 4 + 8), tolerance=0)
    count = n(2000) ** 2
    inputs = (normal(count), permutation(count))
    yield Row("scatter elements", by(count), "scatter", inputs, too_slow=TINYGRAD, tolerance=0)


def _neighbours(n: Side) -> Iterator[Row]:
    side = n(200)
    row = _unary("7-point stencil", "laplacian", side, side, side)._replace(peers=WITH_NUMBA)
    yield _filling(row, *(side - 2,) * 3)
    points = n(2000)
    inputs, flops = (normal(points, 3),) * 2, 3 * 3 * points**2
    row = Row("pairwise distances", by(points, points, 3), "pairwise_distances", inputs, flops)
    yield _filling(row._replace(peers=WITH_NUMBA, tolerance=1e-3), points, points)
    points = n(50000)
    inputs, flops = (normal(points, 32), normal(100, 32)), 2 * points * 100 * 32
    row = Row("nearest centre", by(points, 100, 32), "nearest", inputs, flops, peers=WITH_NUMBA)
    yield _filling(row._replace(tolerance=0, outliers=1e-3), points, dtype="int64")


def _orders(n: Side) -> Iterator[Row]:
    yield _unary("running sum", "running_sum", n(2000) ** 2)._replace(too_slow=TINYGRAD)
    yield _unary("running sums of rows", "running_sum", n(4096), n(1000))._replace(
        too_slow=TINYGRAD
    )
    count = n(1000) ** 2
    for row in (
        _unary("sort", "sort", count),
        _unary("sort rows", "sort", n(1000), n(1000)),
        # The values differ, so that no peer needs a stable sort.
        Row("argsort", by(count), "argsort", (permutation(count, "float32"),)),
        _unary("top 10 of rows", "top_ten", n(64), n(50000)),
    ):
        yield row._replace(too_slow=TINYGRAD, tolerance=0)


def _matmuls(n: Side) -> Iterator[Row]:
    def matmul(name: str, *sides: int, batch: tuple[int, ...] = ()) -> Row:
        m, k, columns = (n(side) if side > 16 else side for side in sides)
        inputs = (normal(*batch, m, k), normal(*batch, k, columns))
        flops = 2 * math.prod(batch) * m * k * columns
        return Row(f"matmul, {name}", by(*batch, m, k, columns), "matmul", inputs, flops)

    yield matmul("square", 1024, 1024, 1024)
    yield matmul("small", 200, 200, 200)
    yield matmul("prime", 1021, 1031, 1019)._replace(too_slow=TINYGRAD)
    yield matmul("skinny", 16, 2048, 2048)
    yield matmul("batched", 128, 64, 128, batch=(96,))
    row = matmul("transposed", 768, 2048, 768)
    yield row._replace(program="transposed_matmul", inputs=(row.inputs[1],) * 2)
    row = matmul("matrix times vector", 4096, 4096, 1)
    yield row._replace(inputs=(row.inputs[0], normal(n(4096))))


def _convolution(n: Side, name: str, *sizes: int, stride: int = 1, groups: int = 1) -> Row:
    channels, outputs, side, taps = sizes
    pictures, weights = (n(8), channels, side, side), (outputs, channels // groups, taps, taps)
    return Row(
        f"convolution, {name}",
        f"{by(*pictures)} to {outputs}",
        "convolution",
        (normal(*pictures), normal(*weights)),
        flops=2 * n(8) * (side // stride) ** 2 * math.prod(weights),
        peers=NETWORK_PEERS,
        settings={"stride": stride, "padding": taps // 2, "groups": groups},
        reference="torch",
    )


def _convolutions(n: Side) -> Iterator[Row]:
    yield _convolution(n, "3x3", 64, 64, 56, 3)
    yield _convolution(n, "1x1", 512, 128, 28, 1)
    yield _convolution(n, "strided", 128, 256, 28, 3, stride=2)
    yield _convolution(n, "depthwise", 144, 144, 56, 3, groups=144)


def attention(name: str, heads: int, length: int) -> Row:
    inputs, flops = (normal(1, heads, length, 64),) * 3, 4 * heads * length**2 * 64
    row = Row(name, by(heads, length, 64), "attention", inputs, flops)
    return row._replace(peers=NETWORK_PEERS, reference="torch")


def _attentions(n: Side) -> Iterator[Row]:
    yield attention("attention, short", 12, n(512))
    yield attention("attention, long", 4, n(4096))._replace(too_slow=TINYGRAD)


def _layers(n: Side) -> Iterator[Row]:
    tokens, width = n(512), n(768)
    inputs = (normal(tokens, width), normal(4 * width, width, scale=0.04), normal(4 * width))
    size, flops = by(tokens, width, 4 * width), 8 * tokens * width**2
    row = Row("linear with GELU", size, "linear_gelu", inputs, flops, peers=NETWORK_PEERS)
    yield row
    yield _backward(row, tokens, 4 * width)._replace(flops=3 * flops, too_slow=TINYGRAD)
    yield _backward(_layer_norm(n), n(4096), 768)
    row = _convolution(n, "3x3", 128, 128, 28, 3)
    yield _backward(row, n(8), 128, 28, 28)._replace(too_slow=TINYGRAD)


def _loops(n: Side) -> Iterator[Row]:
    def loop(name: str, size: str, program: str, *inputs: Input, also: str = "") -> Row:
        return Row(name, size, program, inputs, peers=(*also.split(), *LOOP_PEERS), form="kernel")

    side = n(1024)
    row = loop("Mandelbrot", f"{by(side, side)}, 256 steps", "mandelbrot")
    row = row._replace(settings={"limit": 256}, tolerance=0, outliers=0.01)
    yield _filling(row, side, side, dtype="int32")
    count = n(4096)
    row = loop("n-body", by(count), "nbody", uniform(count, 3), uniform(count), also="compiled jax")
    yield _filling(row._replace(flops=18 * count**2), count, 3)
    side = n(2048)
    yield _filling(loop("heat", by(side, side), "heat", uniform(side, side)), side, side)
    count = 2 * side**2
    row = loop("histogram", f"{count} in 256", "histogram", uniform(count), also="numpy torch")
    yield _filling(row._replace(tolerance=0), 256, dtype="int32")
    rows = n(200_000)
    starts = np.insert(np.random.default_rng(1).integers(8, 41, rows).cumsum(), 0, 0)
    stored = int(starts[-1])
    inputs = (
        Input(starts.shape, lambda *_: starts.astype(np.int32)),
        integers(stored, below=rows, dtype="int32"),
        uniform(stored),
        uniform(rows),
    )
    size = f"{rows} rows of 8 to 40"
    yield _filling(loop("sparse times vector", size, "sparse_times_vector", *inputs), rows)
    inputs = (integers(rows, below=1000, dtype="int32"), uniform(rows, 32))
    size = f"{by(rows, 32)} into 1000"
    row = loop("scatter-add", size, "segment_sums", *inputs, also="torch compiled jax")
    yield _filling(row, 1000, 32)
    row = loop("distance", by(count), "distance", uniform(count), uniform(count), also="torch jax")
    yield row._replace(tolerance=1e-3)
    count = n(500_000)
    inputs = (uniform(count, 2, low=0.1, high=0.9), uniform(count, 2))
    row = loop("particles to grid", f"{count} on 128 x 128", "particles_to_grid", *inputs)
    yield _filling(row, 128, 128, 3)
    side = n(512)
    row = loop("ray march", f"{by(side, side)}, 96 steps", "ray_march")
    yield _filling(row._replace(tolerance=1e-3, outliers=0.002), side, side)


def _model(name: str, size: str, program: str, *inputs: Input, flops: float) -> Row:
    row = Row(name, size, program, inputs, flops, peers=("torch", "compiled"))
    return row._replace(form="model", reference="torch", tolerance=1e-3)


def _models(n: Side) -> Iterator[Row]:
    side = n(224)
    pictures, flops = normal(1, 3, side, side), 8.2e9 * (side / 224) ** 2
    yield _model("ResNet-50", by(*pictures.shape), "resnet", pictures, flops=flops)
    batch = n(128)
    inputs = (normal(batch, 1, 28, 28), integers(batch, below=10))
    row = _model("CNN training step", by(batch, 1, 28, 28), "train", *inputs, flops=25e6 * batch)
    yield row._replace(settings={"network": "convolutional_network"})
    batch = n(16)
    inputs, flops = (integers(batch, 128, below=256),) * 2, 6.8e8 * batch
    row = _model("transformer training step", by(batch, 128), "train", *inputs, flops=flops)
    yield row._replace(settings={"network": "Transformer"})


def _decoding(_: Side) -> Iterator[Row]:
    tokens = integers(64, below=10_000)
    for name, weights in WEIGHTS_READ.items():
        for dtype, itemsize, tolerance in (("float32", 4, 1e-3), ("bfloat16", 2, 0.15)):
            row = _model(f"{name} token, {dtype}", "64 positions", "decode", tokens, flops=0)
            row = row._replace(settings={"model": name, "dtype": dtype}, too_slow=("compiled",))
            yield row._replace(read=weights * itemsize, tolerance=tolerance)


def _small_calls(_: Side) -> Iterator[Row]:
    row = Row("jit call", "16", "scaled_add", (normal(16),) * 2)
    yield row
    yield row._replace(name="expression without jit", form="eager", peers=("torch", *TINYGRAD))
    row = Row("kernel call", "8", "double", (normal(8),), peers=LOOP_PEERS, form="kernel")
    yield _filling(row, 8)


KINDS = {
    "elementwise": _elementwise,
    "reductions": _reductions,
    "movement": _movement,
    "stencils and distances": _neighbours,
    "scans and sorts": _orders,
    "matmuls": _matmuls,
    "convolutions": _convolutions,
    "attention": _attentions,
    "layers": _layers,
    "loop kernels": _loops,
    "models": _models,
    "decoding": _decoding,
    "small calls": _small_calls,
}


def all_rows(shrink: int = 1) -> list[Row]:
    def side(full: int) -> int:
        return -(-full // shrink)

    return [row._replace(kind=kind) for kind, rows in KINDS.items() for row in rows(side)]
