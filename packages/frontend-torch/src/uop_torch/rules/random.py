"""Random numbers from Threefry, with a key that each run draws from PyTorch's generator.

So `torch.manual_seed` and `torch.set_rng_state` repeat them, but they are not eager's numbers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch.fx import Node

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, UOp, formulas, tensors
from uop_tensor.graphs.arithmetic import unary
from uop_torch.rules.operands import Operand, sizes, together, wide
from uop_torch.rules.reductions import sort
from uop_torch.rules.table import Call, rule

_DIGITS = {dtypes.float16: 11, dtypes.bfloat16: 8, dtypes.float32: 24, dtypes.float64: 53}


def _has_no_generator(node: Node) -> bool:
    return node.kwargs.get("generator") is None


def _bits(call: Call, shape: Sequence[int]) -> UOp:
    """64 random bits for each element. Each draw has a block of counters that no size changes."""
    call.draws.count += 1
    counters = tensors.iota(math.prod(shape)).cast(dtypes.uint64) + (call.draws.count << 44)
    return tensors.reshape(counters.apply(Ops.THREEFRY, counters, call.draws.key), shape)


def _fraction(bits: UOp, dtype: DType) -> UOp:
    """In `[0, 1)`, even once it is rounded to `dtype`."""
    digits = _DIGITS[dtype]
    whole = (bits >> 64 - digits).cast(dtypes.int32 if digits < 32 else dtypes.int64)
    return whole.cast(dtypes.widened(dtype)) * math.ldexp(1, -digits)


@rule("rand")
def uniform(call: Call, shape: Sequence[int], *_: Any) -> UOp:
    return _fraction(_bits(call, shape), call.dtype)


@rule("randn")
def normal(call: Call, shape: Sequence[int], *_: Any) -> UOp:
    first = _bits(call, shape)
    second = _bits(call, shape) if call.dtype is dtypes.float64 else first << 32
    radius = formulas.sqrt(-2.0 * formulas.log(1.0 - _fraction(first, call.wide)))
    return radius * unary(Ops.COS, _fraction(second, call.wide) * math.tau)


@rule("rand_like")
def uniform_like(call: Call, x: UOp, *_: Any) -> UOp:
    return uniform(call, sizes(x))


@rule("randn_like")
def normal_like(call: Call, x: UOp, *_: Any) -> UOp:
    return normal(call, sizes(x))


@rule("uniform", only_if=_has_no_generator)
def uniform_between(call: Call, x: UOp, low: float, high: float, *_: Any) -> UOp:
    return uniform(call, sizes(x)) * (high - low) + low


@rule("normal_functional", only_if=_has_no_generator)
def normal_around(call: Call, x: UOp, mean: float, deviation: float, *_: Any) -> UOp:
    return normal(call, sizes(x)) * deviation + mean


@rule("randint.low")
def integers(call: Call, low: int, high: int, shape: Sequence[int], *_: Any) -> UOp:
    bits = _bits(call, shape)
    return bits.apply(Ops.MULHI, bits, high - low).cast(dtypes.int64) + low


@rule("randint")
def integers_below(call: Call, high: int, shape: Sequence[int], *_: Any) -> UOp:
    return integers(call, 0, high, shape)


@rule("randint_like.low_dtype")
def integers_like(call: Call, x: UOp, low: int, high: int, *_: Any) -> UOp:
    return integers(call, low, high, sizes(x))


@rule("randint_like")
def integers_below_like(call: Call, x: UOp, high: int, *_: Any) -> UOp:
    return integers(call, 0, high, sizes(x))


@rule("randperm")
def permutation(call: Call, count: int, *_: Any) -> UOp:
    return sort(call, _bits(call, (count,)), 0, False)[1]


@rule("bernoulli.p bernoulli.Tensor", only_if=_has_no_generator)
def coin_flips(call: Call, x: UOp, chance: Operand, *_: Any) -> UOp:
    draws = _fraction(_bits(call, sizes(x)), dtypes.float32)
    draws, chances = together(dtypes.float32, draws, chance)
    return draws < chances


@rule("bernoulli", only_if=_has_no_generator)
def own_coin_flips(call: Call, chances: UOp, *_: Any) -> UOp:
    return coin_flips(call, chances, chances)


@rule("native_dropout")
def dropout(call: Call, x: UOp, chance: float, training: bool | None) -> list[UOp]:
    if training is False:
        return [x, tensors.full(True, dtypes.bool_, x.shape)]
    is_kept = coin_flips(call, x, 1 - chance)
    return [wide(x) * is_kept.cast(call.wide) * (1 / (1 - chance) if chance < 1 else 0), is_kept]
