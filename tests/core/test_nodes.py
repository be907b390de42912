"""Equality of nodes is identity, and what is derived from a node follows from it alone."""

import gc
import math
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from uop import dtypes
from uop.dtypes import float32, float64, int32
from uop.ir import Origin, UOp, loops

x, y = UOp.variable("x"), UOp.variable("y")


def test_equal_expressions_are_one_node():
    assert (x + 1) * y is (UOp.variable("x") + 1) * y
    assert x + y is not y + x
    assert pickle.loads(pickle.dumps((x + 1) * y)) is (x + 1) * y


def test_constants_are_told_apart_by_dtype_and_bits():
    constants = [
        *[UOp.const(value, float32) for value in (0.0, -0.0, 1.0, math.nan)],
        *[UOp.const(1, dtype) for dtype in (dtypes.bool_, int32, dtypes.index, float64)],
    ]
    assert len(set(constants)) == len(constants)
    shown = [repr(constant.value) for constant in constants]
    assert shown == ["0.0", "-0.0", "1.0", "nan", "True", "1", "1", "1.0"]


def test_each_spelling_of_a_constant_is_the_same_node():
    assert UOp.const(True, float32) is UOp.const(1, float32) is UOp.const(1 + 1e-9, float32)
    assert UOp.const(np.float32(-0.0), float32) is UOp.const(-0.0, float32)
    assert UOp.const(256, dtypes.uint8) is UOp.const(0, dtypes.uint8)


def test_the_one_nan_does_not_depend_on_who_made_it_first():
    first = UOp.const(-math.nan, float32.vec(13))
    assert first is UOp.const(math.nan, float32.vec(13))
    assert math.copysign(1, first.value) == 1


def test_the_limits_of_a_variable_do_not_depend_on_who_made_it_first():
    assert repr(UOp.variable("limited", -0.0, 1, float32).arg[1:]) == "(0.0, 1.0)"
    assert repr(UOp.variable("limited", False, math.inf, dtypes.int8).arg[1:]) == "(0, 127)"


def test_a_tag_tells_equal_nodes_apart():
    tagged = (x + y).replace(tag="kept")
    assert tagged is not x + y
    assert tagged.replace(tag=None) is x + y
    assert tagged.replace(src=(y, x)).tag == "kept"


def test_an_origin_is_no_part_of_the_identity_and_follows_replacements():
    node = x * 12345
    node.origin = Origin("model.py", 7)
    assert node is x * 12345
    assert node.replace(src=(y, node.src[1])).origin == Origin("model.py", 7)


def test_numbers_take_the_dtype_of_the_node_on_either_side():
    f = UOp.variable("f", dtype=float32.vec(4))
    assert (2 - f).src == (UOp.const(2.0, f.dtype), f)
    assert (np.float32(2) * f) is 2.0 * f
    assert (f > 0) is (UOp.const(0, f.dtype) < f)
    assert (f > 0).dtype is dtypes.bool_.vec(4)


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="LT node has no truth value"):
        bool(x < y)
    with pytest.raises(TypeError, match="VARIABLE node is not a constant"):
        _ = x.value
    with pytest.raises(TypeError, match="one node among its choices"):
        (x < y).where(1, 2)


def test_a_traversal_lists_each_node_once_after_its_sources():
    shared = x + y
    root = shared * shared - x
    assert root.toposort() == [x, y, shared, shared * shared, root]
    assert root.toposort(lambda node: node is not shared) == [shared * shared, x, root]


def test_a_range_is_open_until_a_loop_closes_it():
    outer, inner = loops.new_range(4), loops.new_range(5)
    (total,) = loops.loop(inner, [x], lambda total: [total + outer * inner])
    assert (outer * inner).scopes == {outer, inner}
    assert total.scopes == {outer}


def test_a_deep_graph_is_analysed_and_freed_without_recursion():
    node = UOp.variable("deep", 0, 1)
    leaf = weakref.ref(node)
    for _ in range(20_000):
        node += 1
    assert (node.bounds, node.scopes) == ((20_000, 20_001), frozenset())
    del node
    gc.collect()
    assert leaf() is None


def test_threads_that_make_and_drop_the_same_nodes_never_see_two_of_one():
    def duplicates(_):
        return sum(x + i % 3 is not x + i % 3 for i in range(5000))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(duplicates, range(4))) == 0
    finally:
        sys.setswitchinterval(interval)
