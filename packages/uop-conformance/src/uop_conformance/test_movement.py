"""Views, padding, joining, and writes through views."""

from __future__ import annotations

import pytest

import uop
from uop import Tensor, dtypes
from uop.dtypes import DType
from uop_conformance.comparisons import Results, same_as_interp
from uop_conformance.samples import any_bits, counting


@pytest.mark.parametrize(
    "dtype", [dtypes.bool_, dtypes.int8, dtypes.bfloat16, dtypes.float32, dtypes.int64], ids=str
)
def test_each_element_goes_to_its_place(dtype: DType) -> None:
    def move(x: Tensor) -> Results:
        square = x[:37, :45]
        views = {
            "transposed": x.mT[:37, :45],
            "flipped": x[::-1, ::-1][:37, :45],
            "strided": x[3:77:2, 1:136:3],
            "reshaped": x.mT.reshape(-1)[11 : 11 + 37 * 45].reshape(37, 45),
            "permuted": uop.permute_dims(square.reshape(37, 5, 9), (2, 0, 1)).reshape(37, 45),
            "row": uop.broadcast_to(x[5, :45], (37, 45)),
            "column": uop.broadcast_to(x[:37, 5:6], (37, 45)),
            "padded": uop.pad(x[:30, :41], ((3, 4), (1, 3))),
            "joined": uop.concat([x[:37, :7], x[40:77, 50:51], x.mT[:37, :37]], axis=1),
            "triangle": uop.tril(square, 2),
        }
        return {name: view.copy() for name, view in views.items()}

    same_as_interp(move, any_bits(79 * 139, dtype).reshape(79, 139))


@pytest.mark.parametrize("shape", [(517, 263), (3, 20011)], ids=str)
def test_a_large_transpose_has_no_seams(shape: tuple[int, int]) -> None:
    same_as_interp(lambda x: {"transposed": x.mT + 1}, counting(*shape))


def test_many_axes_broadcast_together() -> None:
    def combine(x: Tensor, y: Tensor) -> Results:
        return {"sum": uop.permute_dims(x, (4, 2, 0, 3, 1)) * 1000 + y}

    same_as_interp(combine, counting(3, 5, 2, 7, 4), counting(2, 1, 7, 1))


def test_a_write_through_a_view_leaves_the_rest_alone() -> None:
    def write(x: Tensor, y: Tensor) -> Results:
        x[1::3, 60:2:-2] = y
        x.mT[5] += 100
        return {"written": x}

    same_as_interp(write, counting(37, 67, dtype="int16"), counting(12, 29, dtype="int16"))


def test_an_empty_tensor_moves_like_any_other() -> None:
    def move(x: Tensor) -> Results:
        return {"empty": x.mT + 1, "padded": uop.pad(x, 1)}

    same_as_interp(move, counting(0, 3))
