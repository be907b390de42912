"""The forms that a training step brings: windows, transposed temporaries and weight gradients."""

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from uop.ir import Ops
from uop.ir.evaluate import evaluate
from uop.plugins import hookimpl, registry
from uop_codegen.schedule.nests import nests_of, stride


def whole_numbers(*shape, seed=0):
    """Their sums of products are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


class Kernels(list):
    """Each kernel, once its schedule is chosen."""

    @hookimpl
    def uop_after_pass(self, name, stage, graph):
        if name == "choose_schedule":
            self.append(graph)

    def nodes(self, op):
        return [node for kernel in self for node in kernel.toposort() if node.op is op]


@pytest.fixture
def kernels():
    found = Kernels()
    with registry.plugged(found):
        yield found


def test_no_buffer_of_a_convolution_or_its_gradients_holds_its_windows(kernels):
    x = uop.asarray(whole_numbers(24, 32, 14, 14), requires_grad=True)
    weight = uop.asarray(whole_numbers(32, 32, 3, 3), requires_grad=True)
    (F.conv2d(x, weight, padding=1) ** 2).sum().backward()
    sizes = [evaluate(x.src[0], {}) for op in (Ops.PARAM, Ops.ALLOC) for x in kernels.nodes(op)]
    assert x.size <= max(sizes) < 1.5 * x.size


def test_a_chain_on_a_transposed_tensor_reads_and_writes_neighbours(kernels):
    x = whole_numbers(6, 40, 64)
    y = uop.exp(uop.permute_dims(uop.asarray(x), (2, 0, 1)))
    found = (y[:, :, 1:] * y[:, :, :-1] + y.sum(axis=(1, 2), keepdims=True)).max(axis=(1, 2))
    y = np.exp(x.transpose(2, 0, 1))
    expected = (y[:, :, 1:] * y[:, :, :-1] + y.sum(axis=(1, 2), keepdims=True)).max(axis=(1, 2))
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-5)
    strides = {
        stride(work.node, axis)
        for kernel in kernels
        for nest in nests_of(kernel).values()
        for work in nest.work
        for axis in work.scopes
        if work.is_access and axis.arg.kind.name == "VECTOR"
    }
    assert strides - {0} == {1}


@pytest.mark.parametrize("depth", [4096, 9001])
def test_a_deep_narrow_product_is_summed_in_blocks(kernels, depth):
    a, b = whole_numbers(depth, 13), whole_numbers(depth, 37, seed=1)
    np.testing.assert_array_equal((uop.asarray(a).T @ uop.asarray(b)).numpy(), a.T @ b)
    blocks = [
        r.src[0].bounds.high for r in kernels.nodes(Ops.RANGE) if r.arg.kind.name == "PARALLEL"
    ]
    assert max(blocks) >= depth // 1024


def test_matmuls_that_share_an_input_have_tiled_gradients(kernels):
    x, weights = whole_numbers(48, 32), [whole_numbers(32, 32, seed=n) for n in range(3)]

    def loss(x):
        return sum(((x @ uop.asarray(w)) ** 2).sum() for w in weights)

    expected = sum(2 * x @ w @ w.T for w in weights)
    np.testing.assert_array_equal(uop.grad(loss)(uop.asarray(x)).numpy(), expected)
    widest = [r for r in kernels.nodes(Ops.REDUCE) if len(r.scopes) > 2]
    assert widest and all(r.src[0].op is Ops.MUL for r in widest)


def test_padding_may_be_read_twice_on_the_way_to_a_scalar():
    def spread(padded):
        return (padded * padded.sum(axis=1, keepdims=True)).sum().item()

    x = whole_numbers(3, 4)
    assert spread(F.pad(uop.asarray(x), (1, 1))) == spread(np.pad(x, ((0, 0), (1, 1))))
