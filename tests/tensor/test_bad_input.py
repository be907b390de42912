"""Bad input raises a typed error at once, which names the actual values."""

import re

import numpy as np
import pytest

import uop
import uop.nn.functional as F

REFUSALS = {
    uop.ShapeError: {
        "x + uop.ones(4)": "add cannot broadcast (2, 3) and (4,)",
        "uop.where(x > 0, x, x.T)": "(3, 2)",
        "x @ x": "(2, 3) by (2, 3): 3 != 2. Transpose",
        "x @ 2": "use * for a scalar",
        "uop.ones((2, 3, 3)) @ uop.ones((4, 3, 3))": "2 != 4",
        "x.reshape(4, -1)": "6 elements, into the shape (4, -1)",
        "x.reshape(-1, -1)": "at most one -1",
        "x.T.reshape(6, copy=False)": "needs a copy",
        "x.squeeze(0)": "not axis 0 of (2, 3)",
        "uop.zeros((2, -3))": "(2, -3)",
        "uop.zeros((2**40, 2**40))": "over 2**63 elements",
        "uop.asarray([[1], [2, 3]])": "do not form an array",
        "uop.broadcast_to(x, (3,))": "(2, 3) to (3,)",
        "uop.concat([x, x.T])": "(2, 3) and (3, 2)",
        "uop.concat([])": "at least one",
        "uop.stack([x, x[0]])": "(2, 3) and (3,)",
        "uop.pad(x, -1)": "not -1",
        "x[:0].max()": "axis 0 of (0, 3) is empty",
        "x[0] = x": "(2, 3) to (3,)",
        "x[0] += x": "(2, 3)",
        "x.item()": "not of shape (2, 3)",
        "bool(x)": "Use .any() or .all()",
        "uop.topk(x, 4)": "from 0 to 3",
        "uop.searchsorted(x, 1)": "not the shape (2, 3)",
        "uop.nonzero(x[0, 0])": "at least one axis",
        "uop.repeat(x, [1, 2], axis=1)": "3 for axis 1 of (2, 3), not the shape (2,)",
        "uop.roll(x, (1, 2, 3), axis=(0, 1))": "(1, 2, 3) with the axes (0, 1)",
        "uop.einsum('ij,jk', x, x)": "(2, 3) and (2, 3): 'j' has the sizes 3 and 2",
        "uop.einsum('ijk', x)": "'ijk' does not fit an operand of shape (2, 3)",
        "uop.einsum('ii', x)": "'i' in the shape (2, 3)",
        "uop.tensordot(x, x, 1)": "3 != 2",
        "uop.vecdot(x, x.T)": "3 != 2",
        "x.dot(x)": "3 != 2",
        "uop.linalg.cross(x, x, axis=0)": "3 elements along axis 0",
        "uop.linalg.matrix_power(x, 2)": "not the shape (2, 3)",
        "F.linear(x, x.T)": "weight of shape (3, 2) to an input of shape (2, 3)",
        "F.linear(x, x, uop.ones(3))": "(3,)",
        "F.layer_norm(x, 2)": "ends in (2,), not one of (2, 3)",
        "F.scaled_dot_product_attention(x, x.T, x)": "(2, 3), (3, 2) and (2, 3)",
    },
    uop.AxisError: {
        "x.sum(2)": "axis 2 for a tensor of shape (2, 3)",
        "x.mean((0, -2))": "(0, -2)",
        "x.argmax(-3)": "axis -3",
        "x.transpose(0, 1)": "uop.permute_dims",
        "uop.permute_dims(x, (0,))": "(0,)",
        "uop.expand_dims(x, 3)": "from -3 to 2",
        "F.softmax(x, 2)": "softmax got axis 2",
    },
    uop.DTypeError: {
        "uop.asarray(['a'])": "<U1",
        "uop.asarray([1j])": "complex128",
        "uop.asarray(None)": "NoneType",
        "uop.asarray([None], uop.float32)": "list",
        "x[0] = None": "NoneType",
        "x.astype('float33')": "float33",
        "x & 1": "float32",
        "-(x > 0)": "Use ~x",
        "i += 0.5": "float32 result in a tensor of int8",
        "i /= 2": "float32 result in a tensor of int8",
        "uop.bitcast(x, uop.int8)": "float32 (32 bits) and int8 (8 bits)",
        "uop.zeros(2, uop.complex64)": "complex numbers are not supported",
        "x.astype(complex)": "complex numbers are not supported",
        "x * 1j": "complex numbers are not supported",
        "uop.finfo(i)": "not int8",
        "uop.iinfo(x)": "not float32",
        "uop.repeat(i, [0.5])": "not float32",
        "F.embedding(x, x)": "not float32",
        "uop.random.normal(2, dtype=uop.int8)": "not int8",
    },
    uop.UnsupportedError: {
        "uop.fft.rfft(x)": "fft.rfft is not supported",
        "uop.linalg.svd(x)": "no matrix factorisations",
        "uop.linalg.matrix_norm(x, ord='nuc')": "singular values",
        "uop.linalg.matrix_power(x @ x.T, -1)": "needs an inverse",
    },
    uop.DeviceError: {
        "x + x.to('interp')": "cpu and interp",
        "x[...] = x.to('interp')": "cpu and interp",
        "x[i.to('interp')]": "cpu and interp",
        "x.to('abacus')": "abacus",
        "x.to(uop.float16)": "Use x.astype(uop.float16)",
        "uop.zeros(1, device='abacus')": "abacus",
        "uop.asarray([1], device=3)": "3",
    },
    IndexError: {
        "x[2]": "index 2 is out of range for axis 0 of shape (2, 3)",
        "x[:, [0, -4]]": "index -4 is out of range for axis 1",
        "x[0, 0, 0]": "3 indices",
        "x[..., ...]": "one ellipsis",
        "x[0.5]": "float 0.5",
        "x[x]": "not float32",
        "uop.take(i, [True, False])": "not bool",
        "x[[True]]": "mask of size 1",
        "x[[0, 1], [0, 1, 2]]": "(2,) and (3,)",
    },
    OverflowError: {
        "i + 300": "300 is out of range for int8",
        "i[0] = -129": "-129",
        "uop.asarray([300], uop.int8)": "300",
        "uop.asarray(2**64)": str(2**64),
        "uop.full(2, -1, uop.uint8)": "-1",
    },
    TypeError: {
        "x.sum(dim=0)": "Use axis=0",
        "uop.concat([x], dim=1)": "Use axis=1",
        "uop.sort(x, dim=0)": "Use axis=0",
        "x.sort()": "uop.sort(x)",
        "x.sum(0.0)": "float 0.0",
        "x.argmax((0, 1))": "tuple (0, 1)",
        "uop.zeros(2.5)": "float 2.5",
        "uop.zeros(2, 3)": "Use zeros((2, 3))",
        "x + 'a'": "str",
        "uop.Tensor([1])": "uop.asarray",
        "uop.realize([x])": "not list",
        "uop.save('file', {'x': x})": "and then a path",
        "uop.load(3)": "os.PathLike object",
        "uop.from_dlpack([1])": "not list",
        "uop.jit(lambda a: a, static='b')": "'b'",
    },
    ValueError: {
        "uop.einsum('ij->k', x)": "each letter of the result",
        "uop.einsum('ij,jk', x)": "names 2 operands, not 1",
        "uop.einsum('i.j', x[None])": "'i.j' is not letters",
        "uop.repeat(x, -1)": "not -1",
        "uop.searchsorted(i, 1, side='up')": "not 'up'",
        "uop.isdtype(x.dtype, 'real')": "real floating",
        "x.__array_namespace__(api_version='2030.12')": "2025.12, not '2030.12'",
        "x[::0]": "step",
        "uop.arange(0, 1, 0)": "steps of 0",
        "i ** -1": "the exponent is -1",
        "uop.broadcast_to(x, (2, 2, 3))[0] = 1": "read-only",
        "uop.asarray([1], copy=False)": "list",
        "uop.asarray(np.ones(2), uop.int8, copy=False)": "float64 into int8",
        "uop.random.randint(3, 3)": "3 and 3",
        "uop.random.seed(-1)": "-1",
        "F.scaled_dot_product_attention(x, x, x, dropout_p=2)": "not 2",
        "F.gelu(x, 'fast')": "'fast'",
    },
}


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        pytest.param(statement, error, words, id=statement)
        for error, cases in REFUSALS.items()
        for statement, words in cases.items()
    ],
)
def test_a_statement_is_refused_before_anything_runs(statement, error, words):
    x, i = uop.ones((2, 3)), uop.ones(2, uop.int8)
    with uop.profile() as profile, pytest.raises(error, match=re.escape(words)):
        exec(statement, {"uop": uop, "np": np, "F": F, "x": x, "i": i})
    assert not profile.launches
    assert (x.tolist(), i.tolist()) == ([[1, 1, 1]] * 2, [1, 1])


def test_a_shape_error_under_jit_names_the_sizes_of_that_call():
    join = uop.jit(lambda x, n: x[:n] + x[:3])
    assert join(uop.ones(9), 3).tolist() == [2, 2, 2]
    with pytest.raises(uop.ShapeError, match=re.escape("(5,) and (3,)")):
        join(uop.ones(9), 5)


def test_an_allocation_that_cannot_be_met_is_a_memory_error(device, staged):
    ramp = staged(lambda n: uop.arange(n) * 2)
    with pytest.raises(MemoryError):
        ramp(2**47).numpy()
    assert ramp(3).tolist() == [0, 2, 4]


def test_a_negative_integer_exponent_in_a_tensor_is_a_fault_at_the_read(device):
    powers = uop.asarray([2, 2]) ** uop.asarray([1, -1])
    with pytest.raises(ValueError, match=r"(?s)negative integer power.*test_bad_input\.py"):
        powers.numpy()


def test_python_integers_that_need_uint64_keep_their_digits():
    assert uop.asarray([[2**63 + 1], [1]]).tolist() == [[2**63 + 1], [1]]
    with pytest.raises(OverflowError, match="-1"):
        uop.asarray([2**63, -1])


def test_an_index_tensor_out_of_range_names_the_size_of_its_axis():
    for size in range(2, 8):
        with pytest.raises(IndexError, match=f"an axis of size {size}\n"):
            uop.zeros((3, size))[:, uop.asarray([0, 9])].numpy()


@pytest.mark.parametrize("key", [..., slice(2)])
def test_a_fault_is_gone_only_once_the_whole_tensor_is_overwritten(staged, key):
    def clear(x):
        x[key] = 0

    x = uop.ones((3, 2))
    x[uop.asarray([7])] = 2
    with pytest.raises(IndexError):
        x.numpy()
    staged(clear)(x)
    if key is ...:
        assert x.tolist() == [[0, 0]] * 3
    else:
        with pytest.raises(IndexError):
            x.numpy()


def test_what_does_not_fit_the_data_of_a_mask_or_of_counts_loses_nothing():
    x = uop.asarray([[1, -2, 3], [4, 5, -6]])
    with pytest.raises(uop.ShapeError, match=r"broadcast \(2,\) to \(4,\)"):
        x[x > 0] = [7, 8]
    with pytest.raises(IndexError, match="mask of size 3 does not fit axis 0"):
        x[x.T > 0]
    with pytest.raises(ValueError, match="counts from 0, not -2"):
        uop.repeat(x, x[0], axis=1)
    assert x[x > 0].tolist() == [1, 3, 4, 5]
