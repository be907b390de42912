"""Matrix instructions against NumPy, on a real GPU or an emulated one. Whole numbers are exact."""

import numpy as np
import pytest

import uop
from uop import dtypes
from uop.errors import CompileError
from uop.ir import AxisKind, Ops, Signature, UOp, loops
from uop.ir.args import MatrixShape, Space
from uop.plugins.registry import get_device
from uop.runtime.device import Invocation
from uop_conformance.direct import download, upload
from uop_conformance.samples import whole

WARPS = 2


@pytest.fixture(autouse=True)
def device(pytestconfig):
    device = get_device(pytestconfig.getoption("uop_device", None) or "cuda")
    if not device.describe(uop.current_options()).matrix_instructions:
        pytest.skip(f"{device.name} has no matrix instructions")
    with uop.options(device=device.name):
        yield device


def vector(numbers, dtype=dtypes.index):
    return UOp(Ops.VECTOR, dtype.vec(len(numbers)), tuple(UOp.const(n, dtype) for n in numbers))


def positions(start, offsets):
    return UOp(Ops.BROADCAST, dtypes.index.vec(offsets.size), (start,)) + vector(offsets.flat)


def offsets_of(rows, columns, strides):
    return np.arange(rows)[:, None] * strides[0] + np.arange(columns) * strides[1]


def run(device, data, body):
    """`body(shared, out, warp)` writes 128 results, from a copy of `data` in local memory."""
    dtype = dtypes.as_dtype(data.dtype)
    out, source = loops.param(0, dtypes.float32, WARPS * 128), loops.param(1, dtype, data.size)
    group, warp = loops.new_range(1, AxisKind.GROUP), loops.new_range(WARPS, AxisKind.SUBGROUP)
    thread = loops.new_range(data.size, AxisKind.THREAD)

    def work(version):
        (shared,) = loops.loop(
            thread,
            [loops.alloc(dtype, data.size, group, space=Space.LOCAL)],
            lambda shared: [loops.store(shared, thread, loops.load(source, thread))],
        )
        return loops.loop(warp, [version], lambda version: [body(shared, version, warp)])

    kernel = UOp.sink(*loops.loop(group, [out], work), arg=Signature("tiles", 2))
    options = uop.current_options()
    binary = device.compile(loops.renumber(kernel), options)
    memories = [upload(device, np.zeros(WARPS * 128, np.float32)), upload(device, data)]
    batch = device.prepare([Invocation(device.load(binary), (0, 1), ())])
    device.queue.submit(batch, memories, [], options)
    return download(device, memories[0], np.float32).reshape(WARPS, 16, 8), binary.source


@pytest.mark.parametrize(
    ("dtype", "a_strides", "b_strides", "step", "loaders"),
    [
        (dtypes.bfloat16, (24, 1), (16, 1), 8, {"load_4_matrices", "load_2_matrices_transposed"}),
        (dtypes.float16, (1, 24), (1, 16), 16, {"load_4_matrices_transposed", "load_2_matrices"}),
        (dtypes.float16, (17, 1), (2, 33), 8, set()),
        (dtypes.bfloat16, (24, 1), (16, 1), 3, set()),
        (dtypes.float32, (12, 1), (9, 1), 5, set()),
    ],
    ids=str,
)
def test_factors_may_lie_in_memory_in_any_way(device, dtype, a_strides, b_strides, step, loaders):
    data, k = whole(512, dtype=dtype), 32 // dtype.itemsize
    a, b = offsets_of(16, k, a_strides), offsets_of(k, 8, b_strides) + 64
    start = np.arange(128.0) ** 2 % 11  # No formula of the row and the column gives these.

    def body(shared, out, warp):
        factors = [loops.load(shared, positions(warp * step, x)) for x in (a, b)]
        c = vector(start, dtypes.float32)
        product = UOp(Ops.MMA, c.dtype, (*factors, c), MatrixShape(16, 8, k))
        return loops.store(out, warp * 128, product)

    found, source = run(device, data, body)
    wide = data.astype(np.float32)
    expected = [wide[a + n * step] @ wide[b + n * step] for n in range(WARPS)]
    np.testing.assert_array_equal(found, expected + start.reshape(16, 8))
    assert {
        line.split("(")[0].split()[-1] for line in source.splitlines() if "* row" in line
    } == loaders


def test_a_warp_gathers_and_scatters_under_a_mask(device):
    data, order = whole(512), np.random.default_rng(0).permutation(128)

    def body(shared, out, warp):
        value = loops.load(shared, positions(warp, offsets_of(16, 8, (3, 40))))
        return loops.store(out, positions(warp * 128, order), value, vector(range(128)) < 100)

    expected = np.zeros((WARPS, 128), np.float32)
    for warp in range(WARPS):
        expected[warp, order[:100]] = data[warp + offsets_of(16, 8, (3, 40))].flat[:100]
    np.testing.assert_array_equal(run(device, data, body)[0].reshape(WARPS, 128), expected)


def test_what_a_warp_cannot_share_is_refused(device):
    def body(shared, out, warp):
        return loops.store(out, warp * 8, loops.load(shared, warp, lanes=8))

    with pytest.raises(CompileError, match="a LOAD of 8 lanes, and not of 128"):
        run(device, whole(512), body)


@pytest.mark.parametrize(
    ("dtype", "m", "k", "n", "layout"),
    [
        (dtypes.bfloat16, 256, 96, 256, lambda a, b: (a, b)),
        (dtypes.float16, 141, 75, 203, lambda a, b: (a.T.copy().realize().T, b)),
        (dtypes.float32, 130, 72, 136, lambda a, b: (a, b.T.copy().realize().T)),
    ],
    ids=["whole tiles", "tails", "TF32"],
)
def test_a_matmul_and_its_epilogue_run_on_tensor_cores(dtype, m, k, n, layout):
    a, b, bias = whole(m, k) % 2, whole(k, n, seed=1) % 3 - 1, whole(n, seed=2)
    left, right, row = (uop.asarray(x.astype(dtype.numpy)) for x in (a, b, bias))
    left, right = layout(left, right)
    with uop.options(math="default" if dtype.is_half else "fast"), uop.profile() as profile:
        found = uop.maximum(left @ right + row, 0).numpy()
    assert "mma.sync" in profile.launches[0].source
    np.testing.assert_array_equal(found.astype(np.float32), np.maximum(a @ b + bias, 0))
