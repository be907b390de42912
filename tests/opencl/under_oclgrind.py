"""The programs that `test_oclgrind` runs under Oclgrind. Each checks its own answers.

It prints, for each, how many barriers and atomics its kernels have.
"""

import sys
from types import SimpleNamespace

import numpy as np

import uop
import uop.nn.functional as F
from support.grid_programs import random_grid_kernel
from support.opencl_kernels import agrees_with_interp, compiled, opencl
from uop_interp import run_kernel
from uop_opencl.dialect import OpenClDialect
from uop_opencl.memory import OpenClMemory

random = np.random.default_rng(0)


def numbers(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def check(found, expected, tolerance=1e-4):
    found = np.asarray(found.numpy() if isinstance(found, uop.Tensor) else found, np.float64)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def random_grids():
    for seed in range(12):
        graph, arrays = random_grid_kernel(seed)
        run = compiled(graph)
        agrees_with_interp(graph, arrays, [-1], run)
        expected = [x.copy() for x in arrays]
        run_kernel(graph, expected, [1])
        run(arrays, [1])
        assert arrays[2] == expected[2]


def reductions():
    a, long = numbers(5, 301), numbers(40_001)
    x = uop.asarray(a)
    check(x.sum(axis=1), a.sum(axis=1))
    check(x.T.contiguous().max(axis=0), a.max(axis=1))
    check(uop.argmax(x, axis=1), a.argmax(axis=1))
    check(uop.asarray(long).sum(), long.sum(dtype=np.float64), 1e-3)
    check(F.softmax(x, -1), softmax(a))
    centred = a - a.mean(1, keepdims=True)
    check(F.layer_norm(x, (301,)), centred / np.sqrt(a.var(1, keepdims=True) + 1e-5))


def matmuls():
    for m, k, n in ((70, 37, 66), (1, 300, 45)):
        a, b = numbers(m, k), numbers(k, n)
        check(uop.asarray(a) @ uop.asarray(b), a @ b)
    a, b = numbers(2, 64, 32, dtype=np.float16), numbers(2, 64, 32, dtype=np.float16)
    check(uop.asarray(a) @ uop.asarray(b).mT, a.astype("f4") @ b.mT, 1e-2)


def attention():
    q, k, v = (numbers(1, 2, 70, 16) for _ in range(3))
    scores = np.where(np.tri(70, dtype=bool), q @ k.mT / 4, -np.inf)
    found = F.scaled_dot_product_attention(*map(uop.asarray, (q, k, v)), is_causal=True)
    check(found, softmax(scores) @ v)


def scatters():
    places, table = random.integers(0, 9, 500), numbers(9, 3)
    gradient = uop.grad(lambda x: x[uop.asarray(places)].sum())(uop.asarray(table))
    check(gradient, np.bincount(places)[:, None].repeat(3, axis=1))


@uop.kernel
def histogram(values, counts, weights):
    total = 0.0
    for i in uop.parallel(values.shape[0]):
        counts[values[i]] += 1
        weights[values[i]] += 0.5
        total += values[i]
    return total


def user_kernels():
    values, counts, weights = random.integers(0, 7, 700), np.zeros(7, "i2"), np.zeros(7, "f4")
    assert histogram(values, counts, weights) == values.sum()
    check(counts, np.bincount(values))
    check(weights, counts / 2)


def planted_race():
    OpenClDialect.barrier = lambda self, spaces: ""
    graph, arrays = random_grid_kernel(5)
    compiled(graph)(arrays, [-1])


def planted_overrun():
    short = opencl().allocate
    opencl().allocate = lambda nbytes: OpenClMemory(short(4).lease, 0, nbytes)
    uop.arange(2).realize()
    opencl().queue.finish()
    opencl().allocate = short


def main(names):
    device, sources = opencl(), []
    assert "Oclgrind" in device.describe(uop.Options()).target
    build = device.build

    def record(name, source, options):
        sources.append(source)
        return build(name, source, options)

    def allocate(nbytes):
        """With no slack for an overrun to hide in, but for the rest of the last word."""
        buffer = device.queue.new_buffer(max(nbytes + 3 & -4, 4))
        return OpenClMemory(SimpleNamespace(block=buffer), 0, nbytes)

    device.build, device.allocate = record, allocate
    with uop.options(device="opencl", target="gpu", cache_dir=""):
        for name in names:
            globals()[name]()
            text = "".join(sources)
            print(name, text.count("barrier(") + text.count("atomic_"))
            sources.clear()


if __name__ == "__main__":
    main(sys.argv[1:])
