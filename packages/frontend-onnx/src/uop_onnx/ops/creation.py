"""Operators that make a tensor from a shape: constants, ranges and random numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

import uop
from uop import Tensor
from uop.errors import ModelError
from uop_onnx.registry import Call, operator
from uop_onnx.scalars import scalar
from uop_onnx.values import Array, Narrow, Value, constant, dtype_of, from_array, typed


@operator("Constant")
def constant_from_numbers(
    *,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    call: Call,
) -> Value:
    """A `Constant` that holds a tensor is an initializer, and never gets here."""
    floats = [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    given = floats + [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    if len(given) != 1:
        raise ModelError(f"it has {len(given)} values, not 1")
    return constant(given[0], call.device)


@operator("ConstantOfShape", known=["shape"])
def constant_of_shape(shape: Sequence[int], *, value: Array | None = None, call: Call) -> Value:
    fill = from_array(np.zeros((), np.float32) if value is None else value.reshape(()), call.device)
    if isinstance(fill, Narrow):
        return Narrow(uop.broadcast_to(fill.values, tuple(shape)), fill.type)
    return uop.broadcast_to(fill, tuple(shape))


@operator("Range", known=["start", "limit", "delta"])
def range_(start: float, limit: float, delta: float, *, stash_type: int = 1, call: Call) -> Tensor:
    first, last, step = map(scalar, (start, limit, delta))
    return uop.arange(first, last, step, dtype_of(call.types[0]), device=call.device)


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0, call: Call) -> Value:
    rows, columns = x.shape
    return typed(uop.eye(rows, columns, k, device=x.device), dtype or call.types[0])


# Random numbers come from `uop.random`, whose seed is the one that counts. The standard does not
# say what numbers a node's own `seed` gives.


@operator("RandomUniform", random=True)
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = TensorProto.FLOAT,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    call: Call,
) -> Tensor:
    kind = dtype_of(dtype)
    return uop.random.uniform(tuple(shape), low=low, high=high, dtype=kind, device=call.device)


@operator("RandomUniformLike", random=True)
def random_uniform_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    call: Call,
) -> Tensor:
    kind = dtype or call.types[0]
    return random_uniform(shape=x.shape, dtype=kind, low=low, high=high, call=call)


@operator("RandomNormal", random=True)
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = TensorProto.FLOAT,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    call: Call,
) -> Tensor:
    kind = dtype_of(dtype)
    return uop.random.normal(tuple(shape), mean=mean, std=scale, dtype=kind, device=call.device)


@operator("RandomNormalLike", random=True)
def random_normal_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    call: Call,
) -> Tensor:
    kind = dtype or call.types[0]
    return random_normal(shape=x.shape, dtype=kind, mean=mean, scale=scale, call=call)


@operator("Bernoulli", random=True)
def bernoulli(p: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    is_one = uop.random.uniform(p.shape, device=p.device) < p
    return is_one.astype(p.dtype if dtype is None else dtype_of(dtype))


@operator("Multinomial", random=True)
def multinomial(
    logits: Tensor,
    *,
    dtype: int = TensorProto.INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Tensor:
    """The class whose logit is largest once Gumbel noise is added is a fair draw."""
    batch, classes = logits.shape
    noise = uop.random.uniform((batch, sample_size, classes), device=logits.device)
    return (logits[:, None] - uop.log(-uop.log(noise))).argmax(axis=-1).astype(dtype_of(dtype))
