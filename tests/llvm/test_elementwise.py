"""Every op that `cpu` calls native gives the interpreter's answer on edge values."""

import itertools
import math

import numpy as np
import pytest

from support.cpu_kernels import TARGETS, assert_same, cpu, each, kernel, options_for, params, run
from support.edge_values import edges, pairs
from uop import dtypes
from uop.errors import CompileError
from uop.ir import Group, Ops, UOp, loops
from uop_interp import run_kernel

WHOLE = (dtypes.bool_, *dtypes.INTEGERS, dtypes.float32, dtypes.float64)
LANES = (1, 3, 16)


def compare(build, inputs, lanes, options):
    """`build` takes a node for each input, and gives results by name."""
    size = inputs[0].size

    def program(lanes):
        i = loops.new_range(size // lanes)
        named = build(*[loops.load(x, i * lanes, lanes=lanes) for x in params(*inputs)])
        outputs = [np.zeros(size, value.dtype.numpy) for value in named.values()]
        stored = loops.loop(
            i,
            params(*inputs, *outputs)[len(inputs) :],
            lambda *outs: [
                loops.store(out, i * lanes, value)
                for out, value in zip(outs, named.values(), strict=True)
            ],
        )
        return kernel(len(inputs) + len(outputs), *stored), dict(zip(named, outputs, strict=True))

    graph, expected = program(size)
    run_kernel(graph, [*inputs, *expected.values()])
    graph, actual = program(lanes)
    run(graph, [*inputs, *actual.values()], options=options)
    for name, values in expected.items():
        if name in (Ops.MAX, Ops.MIN):  # Either zero is right.
            np.testing.assert_array_equal(actual[name], values, str(name))
        else:
            assert_same(actual[name], values, str(name))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("dtype", WHOLE, ids=str)
def test_native_ops_and_casts(dtype, lanes, target):
    options = options_for(target)
    device = cpu().describe(options)

    def build(a, b):
        named = {op: a.apply(op, a) for op in Group.UNARY if device.supports(op, dtype)}
        named |= {op: a.apply(op, a, b) for op in Group.BINARY if device.supports(op, dtype)}
        named |= {f"to {other}": a.cast(other) for other in WHOLE}
        named["where"] = a.ne(b).where(a, b)
        if not dtype.is_bool:
            named["bits"] = a.bitcast(dtypes.unsigned(dtype.bits))
        if dtype is dtypes.float32 and device.supports(Ops.CAST, dtypes.float16):
            named["half"] = a.cast(dtypes.float16)
            named["half and back"] = named["half"].cast(dtype).cast(dtypes.float64)
        if dtype is dtypes.float64 and device.supports(Ops.CAST, dtypes.float16):
            named["rounded twice"] = a.cast(dtypes.float32).cast(dtypes.float16)
        return named

    compare(build, pairs(dtype), lanes, options)


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.int32, dtypes.int64, dtypes.uint32], ids=str)
def test_guards_are_dropped_only_where_bounds_allow(dtype, lanes):
    def build(a, b):
        lefts = {"any": a, "natural": a.maximum(0), "above the minimum": a.maximum(dtype.min + 1)}
        rights = {"natural": b & 63, "positive": b.maximum(1), "short": b & 7}
        if dtype.is_signed:
            rights |= {"negative": b.minimum(-1), "any": b}
        rights |= {str(c): UOp.const(c, b.dtype) for c in (0, -1, 7, dtype.bits)}
        ops = (*Group.DIVISION, Ops.SHL, Ops.SHR)
        cases = list(itertools.product(ops, lefts, rights))
        chosen = cases if lanes == 1 else cases[::5]
        named = {(op, x, y): a.apply(op, lefts[x], rights[y]) for op, x, y in chosen}
        return named | {"small to float": (b & 63).cast(dtypes.float32)}

    compare(build, pairs(dtype), lanes, options_for(None))


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)
def test_nan_survives_constants_and_bounds(dtype, lanes):
    def build(a):
        clamped = a.maximum(-100.0).minimum(100.0)
        named = {f"to {other}": clamped.cast(other) for other in dtypes.INTEGERS}
        named |= {"left": a.apply(Ops.MAX, 1.0, a), "right": a.minimum(1.0)}
        return named | {"nan": a.maximum(math.nan), "nan first": a.apply(Ops.MIN, math.nan, a)}

    compare(build, pairs(dtype)[:1], lanes, options_for(None))


@pytest.mark.parametrize("target", TARGETS)
def test_only_muladd_is_fused_and_only_where_it_is_native(target):
    options = options_for(target)
    x, out = np.array([1 + 2**-12, -1], np.float32), np.zeros(2, np.float32)
    source, result = params(x, out)
    a, b, c = loops.load(source, 0), loops.load(source, 0, lanes=1), loops.load(source, 1)
    result = loops.store(loops.store(result, 0, a.apply(Ops.MULADD, a, b, c)), 1, a * b + c)
    run(kernel(2, result), [x, out], options=options)
    is_fused = cpu().describe(options).supports(Ops.MULADD, dtypes.float32)
    assert out.tolist() == [2**-11 + is_fused * 2**-24, 2**-11]


@pytest.mark.parametrize("dtype", dtypes.TENSOR_DTYPES, ids=str)
def test_constants_and_scalar_arguments_keep_their_bits(dtype):
    values = edges(dtypes.widened(dtype))
    with np.errstate(over="ignore"):
        values = values.astype(dtype.numpy)
    constants, arguments = np.zeros(2 * values.size, dtype.numpy), np.zeros_like(values)
    first, second = params(constants, arguments)
    names = tuple(f"x{i}" for i in range(values.size))
    for i, value in enumerate(values):
        number = float(value) if dtype.is_float else value.item()
        first = loops.store(first, 2 * i, UOp.const(number, dtype.vec(2)))
        second = loops.store(second, i, UOp.variable(names[i], dtype=dtype))
    run(kernel(2, first, second, scalars=names), [constants, arguments], list(values))
    assert_same(constants, values.repeat(2))
    assert_same(arguments, values)


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.bfloat16], ids=str)
def test_an_op_that_is_not_native_is_refused_by_name(dtype):
    (x,) = params(np.zeros(4, dtype.numpy))

    def body(i, x):
        value = loops.load(x, i)
        return [loops.store(x, i, value + value if dtype.is_half else value.apply(Ops.SIN, value))]

    with pytest.raises(CompileError, match=f"no (ADD|SIN) from {dtype}.*decompose"):
        cpu().compile(kernel(1, *each(4, [x], body)), options_for(None))
