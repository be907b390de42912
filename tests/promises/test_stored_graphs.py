"""The second promise, for `pyrender`. A stored text is never changed: a new op adds a text."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import uop
from uop import dtypes, ir
from uop.ir import Ops, load_pyrender, pyrender, verify
from uop.ir.printers.table import ENUMS, FORMAT_VERSION, RECORDS
from uop_interp import evaluate, run_kernel

STORED = Path(__file__).with_name("stored")
TEXTS = {path.stem: path.read_text(encoding="utf-8") for path in sorted(STORED.glob("graph-*"))}


def stored(name):
    return load_pyrender(TEXTS[f"graph-1-{name}"])


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("name", TEXTS)
def test_a_text_is_the_same_valid_graph_when_it_is_read_and_when_it_is_run(name):
    names = {}
    exec(TEXTS[name], names)
    assert names["graph"] is load_pyrender(TEXTS[name])
    verify(names["graph"])


def test_the_texts_have_every_version_op_dtype_and_type_of_argument():
    text = "".join(TEXTS.values())
    wanted = {f"UOp({op!r}," for op in Ops} | {f"{name}(" for name in RECORDS}
    wanted |= {repr(member) for kind in ENUMS.values() for member in kind}
    wanted |= {f"dtypes.{name}" for name in dtypes.BY_NAME} | {".vec(", ".memory"}
    wanted |= {f"format {version}\n" for version in range(1, FORMAT_VERSION + 1)}
    assert not {part for part in wanted if part not in text}, "Store a text that has these."


def test_all_that_a_text_may_name_is_public():
    assert {*ENUMS, *RECORDS} <= set(ir.__all__)
    assert {name.replace("bool", "bool_") for name in dtypes.BY_NAME} <= set(dtypes.__all__)


def test_a_later_version_is_refused():
    text = pyrender(stored("custom"))
    assert text.startswith(f"# uop graph, format {FORMAT_VERSION}\n")
    later = re.sub(r"format \d+", f"format {FORMAT_VERSION + 1}", text) + "new syntax ?"
    with pytest.raises(uop.FileFormatError, match=rf"format {FORMAT_VERSION + 1}.*upgrade"):
        load_pyrender(later)


def test_constants_and_tags():
    *constants, variable = stored("values").src
    signed = [(f"int{bits}", -(2 ** (bits - 1))) for bits in (8, 16, 32, 64)]
    unsigned = [(f"uint{bits}", 2**bits - 1) for bits in (8, 16, 32, 64)]
    halves = [("float16", -0.0), ("bfloat16", math.nan)]
    others = [("index", -(2**63)), *halves, ("float32", -math.inf), ("float64", 1e-300)]
    found = [(node.dtype.name, node.value) for node in constants]
    assert repr(found) == repr([("bool", True), *signed, *unsigned, *others])
    assert variable.arg == ir.Variable(name="é'\"", low=-1.5, high=math.inf)
    stages = ir.Stage.TENSOR, ir.Stage.KERNEL, ir.Stage.LOOPS
    origin = ir.Origin(file="a.py", line=3, detail="why")
    assert variable.tag == (*stages, origin, uop.float32.vec(4), None, constants[0])


def test_elementwise_ops():
    x, y = floats(-2.5, -0.75, 0.5, 1.5), floats(0.25, 4, 0.5, 1)
    i, j = np.array([[-7, 7, -(2**31), 6], [2, 3, 5, 1]], np.int32)
    expected = [
        *(-x, abs(x), np.sqrt(y), np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.exp(x)),
        *(np.exp2(x), np.log(y), np.log2(y), np.sin(x), np.cos(x), np.tanh(x)),
        *(floats(*map(math.erf, x)), x + y, x - y, x * y, x / y, np.maximum(x, y)),
        *(np.minimum(x, y), x < y, x <= y, x == y, x != y, y**x, ~i, i // j, i % j),
        *((i - np.fmod(i, j)) // j, np.fmod(i, j), np.int32(np.int64(i) * j >> 32)),
        *(i & j, i | j, i ^ j, i << j, i >> j, np.int32(x), x.view(np.int32)),
        *(np.where(x < y, x, y), x * y + x),
        np.uint64(0x99BA4EFE_6B200159),  # Random123's answer for a counter and a key of zeros.
    ]
    found = evaluate(stored("elementwise"), dict(enumerate((x, y, i, j))))
    for values, wanted in zip(found, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(values, wanted, rtol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(values, wanted, strict=True)


def test_tensor_ops():
    found = evaluate(stored("tensors"), {0: floats(0, 1, 2, 3, 4, 5)})
    assert [values.tolist() for values in found] == [
        [[0, 3], [1, 4], [2, 5]],  # PERMUTE
        [[1, 4], [1, 4]],  # EXPAND of a SHRINK of a bound size
        [[0, 0, 0, 0], [0, 1, 2, 0], [3, 4, 5, 0]],  # PAD
        [[2, 1, 0], [5, 4, 3]],  # FLIP
        [[0, 3], [2, 5]],  # WINDOW
        [2, 5],  # REDUCE with MAX
        55,  # REDUCE of fused squares
        [[0, 1, 3], [3, 7, 12]],  # SCAN
        [0, 2, 4],  # GATHER
        [9, 1, 9, 3, 9, 5],  # ASSIGN
        [20, 11, 2, 3, 4, 5],  # SCATTER
        [0, 1, 2, 3, 4, 5],  # CHECK of the hints
        [7, 1, 2, 3, 4, 5],  # CALL
    ]
    with pytest.raises(ValueError, match="negative"):
        evaluate(stored("tensors"), {0: floats(0, -1, 2, 3, 4, 5)})


def test_ops_across_devices():
    graph = stored("devices")
    assert graph.src[0].arg == ir.Transfer(source="interp", target="interp:1")
    assert graph.src[1].arg == ir.Placement(devices=("interp:0", "interp:1"), axis=0)
    found = evaluate(graph, {0: floats(1, 2, 3), 1: floats(10, 20, 30)})
    expected = [[1, 2, 3], [1, 2, 3], [11, 22, 33], [[1, 2, 3], [10, 20, 30]], [33]]
    assert [values.tolist() for values in found] == expected


def test_a_kernel_adds_twice_each_rows_total_to_its_running_sums():
    out = np.zeros(6, np.float32)
    run_kernel(stored("kernel"), [floats(0, 1, 2, 3, 4, 5), out])
    assert out.tolist() == [6, 7, 9, 27, 31, 36]


@pytest.mark.parametrize(("last", "status"), [(3, 0), (7, 1)])
def test_loops_count_the_steps_of_collatz_and_check_their_index(last, status):
    """1 takes no steps, 6 takes eight, 3 seven, and 7 sixteen."""
    counts, flag = np.zeros(9, np.int32), np.zeros(1, np.int32)
    run_kernel(stored("control"), [np.array([1, 6, last], np.int32), counts, flag])
    assert (counts.tolist(), flag.item()) == ([1, 0, 0, 0, 0, 0, 0, 1 - status, 1], status)


def test_vectors_and_each_kind_of_loop_and_of_memory():
    out = np.zeros(14, np.float32)
    run_kernel(stored("lanes"), [floats(1, 2, 3, 4), out])
    square_plus_one, shuffled, lane_and_product = [8, 11, 16, 23], [4, 2, 1, 8], [3, 24]
    assert out.tolist() == [*square_plus_one, *shuffled, *lane_and_product, 12, 6, 7, 8]


def test_hints_about_caches_change_nothing():
    out = np.zeros(1, np.float32)
    run_kernel(stored("hints"), [floats(3), out])
    assert out.tolist() == [3]


def test_a_backends_own_text():
    (write,) = stored("custom").src
    assert (write.op, write.arg) == (Ops.CUSTOM_WRITE, "{0}[0] = {1};")
    assert (write.src[1].op, write.src[1].arg) == (Ops.CUSTOM, "twice({0})")
