"""Tensors pass to JAX, through pickle and deepcopy, and print as NumPy's arrays do."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import uop
from support.numpy_dtypes import DTYPES
from uop_conformance.comparisons import assert_same
from uop_conformance.samples import counting

WITH_JAX = """
import jax.numpy as jnp, numpy as np, uop
for dtype in ("float32", "bfloat16", "int8", "bool"):
    theirs = jnp.arange(6).reshape(2, 3).astype(dtype)
    ours = uop.from_dlpack(theirs, copy=False)
    assert ours.dtype == theirs.dtype and (ours + 0).tolist() == (theirs + 0).tolist()
    assert np.asarray(ours, copy=False).ctypes.data == theirs.unsafe_buffer_pointer()
    ours = uop.arange(6).reshape(2, 3).astype(dtype)
    theirs = jnp.from_dlpack(ours, copy=False)
    assert ours.dtype == theirs.dtype and (ours + 0).tolist() == (theirs + 0).tolist()
    assert np.asarray(ours, copy=False).ctypes.data == theirs.unsafe_buffer_pointer()
"""


def test_jax_shares_memory_in_both_directions():
    """In a process of its own, since JAX's threads would not survive another test's `fork`."""
    subprocess.run([sys.executable, "-c", WITH_JAX], check=True)


COPIES = pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])


@COPIES
def test_a_copy_keeps_dtype_device_and_values(clone):
    for dtype in DTYPES:
        for array in (counting(2, 3, dtype=dtype).T, np.ones((), dtype), np.ones((0, 2), dtype)):
            found = clone(uop.asarray(array, device="interp"))
            assert found.device == "interp"
            assert_same(found, array)


@COPIES
def test_the_copy_of_a_leaf_is_a_new_leaf_and_stays_tied(clone):
    weight = uop.asarray([1.0, 2.0], requires_grad=True)
    first, second = clone([weight, weight])
    (first * second).sum().backward()
    assert first is second and first.grad.tolist() == [2, 4] and weight.grad is None


@pytest.mark.parametrize("array", [counting(2, 3), counting(3000), np.array(1.5), np.ones(2, bool)])
def test_a_tensor_prints_as_its_array_does(array):
    x = uop.asarray(array)
    assert (str(x), f"{x}") == (str(array), f"{array}")
    numbers = "".join(repr(array).split()).removeprefix("array(").partition("dtype")[0].rstrip(",)")
    assert "".join(repr(x).split()).startswith(f"Tensor({numbers}")
