"""On a GPU a long scan is cut into blocks, and keeps its values."""

import dataclasses

import numpy as np
import pytest

import uop
from uop.ir import Ops, UOp, substitute, tensors, verify
from uop.ir.args import Stage
from uop.plugins import PassContext
from uop.plugins.registry import get_device
from uop.runtime.description import Grid
from uop_codegen.scans import block_scans
from uop_conformance.comparisons import assert_same
from uop_tensor.tensor import from_graph


def on_a_gpu(graph):
    chosen = uop.Options()
    device = dataclasses.replace(get_device("cpu").describe(chosen), grid=Grid(256, 1 << 16, 8))
    blocked = block_scans(UOp.sink(graph), PassContext(device, chosen))
    verify(blocked, Stage.TENSOR)
    return blocked.src[0]


def longest_scan(graph):
    return max(x.shape[x.arg.axes[0]] for x in graph.toposort() if x.op is Ops.SCAN)


@pytest.mark.parametrize(
    ("shape", "axis", "name"),
    [((70_001,), 0, "cumsum"), ((2, 320, 3), 1, "cumsum"), ((3, 999), 1, "cumprod")],
)
def test_no_thread_is_left_with_a_long_line(shape, axis, name):
    array = np.random.default_rng(0).integers(-9, 9, shape) | 1
    blocked = on_a_gpu(getattr(uop, name)(array, axis).uop)
    assert longest_scan(blocked) <= 256
    assert_same(from_graph(blocked, "cpu"), getattr(np, name)(array, axis))


@pytest.mark.parametrize("length", [0, 1, 4097])
def test_a_symbolic_length_is_cut_too(length):
    array, size = np.resize(np.float32([-0.0, -0.0, 1, 2]), 5000), UOp.variable("size", 0, 5000)
    start = tensors.shrink(uop.asarray(array).uop, [0], [size])
    blocked = tensors.pad(on_a_gpu(tensors.scan(start, Ops.ADD, 0)), [0], [5000])
    bound = substitute(blocked, {size: tensors.bind(size, length)})
    assert_same(from_graph(bound, "cpu")[:length], np.cumsum(array[:length]))


def test_scans_whose_order_matters_or_that_fill_the_device_are_left_alone():
    x = uop.ones(1000)
    assert longest_scan(on_a_gpu(x.cumprod().uop)) == 1000
    with uop.options(math="strict"):
        in_order = x.cumsum()
    assert longest_scan(on_a_gpu(in_order.uop)) == 1000
    assert longest_scan(on_a_gpu(uop.ones((4096, 1000)).cumsum(1).uop)) == 1000
