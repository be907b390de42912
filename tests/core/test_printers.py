"""Graphs as text: for people, for Python's `eval`, and for reading back."""

import ast
import json
import math
import textwrap

import numpy as np
import pytest

from support.expressions import Indices, Typed
from uop import dtypes
from uop.dtypes import float32
from uop.errors import FileFormatError
from uop.ir import (
    Axis,
    Fault,
    Math,
    Ops,
    Reduction,
    Signature,
    Stage,
    UOp,
    listing,
    load_pyrender,
    loops,
    pretty,
    pyrender,
    render,
    tensors,
    verify,
)
from uop.ir.printers import from_table, to_table

x, y, z = (UOp.variable(name, 0, 9) for name in "xyz")
f = UOp.variable("f", dtype=float32)


def test_pretty_names_a_shared_node_where_it_first_appears():
    assert pretty((x + 1) * (x + 1) < 1) == textwrap.dedent("""\
        LT bool
          MUL index
            x0 = ADD index
              VARIABLE index Variable(name='x', low=0, high=9)
              CONST index 1
            x0
          CONST index 1""")


def test_a_listing_numbers_nodes_and_shows_shapes_and_tags():
    assert listing(tensors.iota(x).cast(float32).replace(tag="t")) == textwrap.dedent("""\
        %0 = VARIABLE index Variable(name='x', low=0, high=9)
        %1 = IOTA index[x] %0
        %2 = CAST float32[x] %1 tag='t'""")


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (x + y * z, "x + y * z"),
        ((x + y) * z, "(x + y) * z"),
        (x - y - z, "x - y - z"),
        (x - (y - z), "x - (y - z)"),
        (x * (y // z), "x * (y // z)"),
        (-(x % y) * -2, "-(x % y) * -2"),
        ((x << 1) + y & 3, "(x << 1) + y & 3"),
        ((x < y).eq(y < z), "(x < y) == (y < z)"),
        (~((x < y) | (y < z)) & (x < 3), "not (x < y or y < z) and x < 3"),
        ((x < y).where(x, (y < z).where(y, z)) + 1, "(x if x < y else y if y < z else z) + 1"),
        (f.maximum(-math.inf).cast(dtypes.int8), 'int8(max(f, float("-inf")))'),
        (loops.load(loops.param(2, float32, 9), x + 1), "param2[x + 1]"),
        (loops.new_range(4).replace(arg=Axis(7)) * 2, "r7 * 2"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_render_reads_as_python(node, text):
    assert render(node) == text


def test_python_evaluates_a_rendered_index_to_its_value():
    compared = 0
    for made in map(Indices, range(150)):
        node = made.condition(3) if made.random.random() < 0.3 else made.expression()
        values, code = made.values(node), compile(render(node), "<render>", "eval")
        divisors = [values[u.src[1]] for u in values if u.op in (Ops.FLOORDIV, Ops.MOD)]
        for point in np.flatnonzero(np.all([np.ones_like(values[node]), *divisors], axis=0))[:5]:
            given = {render(leaf): int(each[point]) for leaf, each in made.points.items()}
            assert eval(code, given) == values[node][point], render(node)
            compared += 1
    assert compared > 500


def parentheses(text):
    opened = []
    for position, character in enumerate(text):
        if character == "(":
            opened.append(position)
        elif character == ")":
            yield opened.pop(), position


def tree_of(text):
    try:
        return ast.dump(ast.parse(text.strip()))
    except SyntaxError:
        return None


@pytest.mark.parametrize("kind", [Typed, Indices])
def test_no_pair_of_parentheses_can_be_left_out(kind):
    for seed in range(150):
        text = render(kind(seed).expression(depth=3))
        assert (tree := tree_of(text)) is not None, text
        for i, j in parentheses(text):
            assert tree_of(f"{text[:i]} {text[i + 1 : j]} {text[j + 1 :]}") != tree, text


def test_a_deep_and_shared_graph_prints_in_linear_space():
    node, value = x, 3
    for _ in range(1500):
        node, value = (node * node + 1) % 101, (value * value + 1) % 101
    for printer in (render, listing, pretty, pyrender):
        assert len(printer(node)) < 150 * len(node.toposort())
    assert eval(render(node), {"x": 3}) == value
    assert pretty(node).count("MOD") == 1500
    assert load_pyrender(pyrender(node)) is node


def kernel_level():
    i, j = loops.new_range(x), loops.new_range(4)
    element = loops.index(loops.param(1, float32, 36), i * 4 + j, j < 3)
    total = UOp(Ops.REDUCE, float32, (element, j), Reduction(Ops.ADD))
    out = loops.stage(loops.param(0, float32, 9), i, total, [i])
    return UOp.sink(out, arg=Signature("sums", 2, ("x",)))


def loop_level():
    i = loops.new_range(2)

    def body(out):
        vector = loops.load(out, i * 4, lanes=4)
        (value,) = loops.branch(i < 1, lambda _: [vector * -0.0], lambda _: [vector + math.nan])
        return [loops.store(out, i * 4, value)]

    return UOp.sink(*loops.loop(i, [loops.param(0, float32, 8)], body), arg=Signature("scale", 1))


def tensor_level():
    (written,) = tensors.call(loop_level(), [tensors.buffer(0, "cpu:0", float32, 8)], writes=[0])
    table = tensors.permute(tensors.reshape(written, (2, 4)), (1, 0))
    total = tensors.reduce((table / -math.inf).replace(arg=Math.FAST), Ops.MAX, [1])
    fault = Fault("IndexError", "a 'quoted' \"bool\"\nπ")
    return UOp.sink(tensors.check(total, tensors.bind(x, 3) < 5, fault))


LEVELS = {Stage.TENSOR: tensor_level, Stage.KERNEL: kernel_level, Stage.LOOPS: loop_level}


def assert_round_trips(graph):
    text, names = pyrender(graph), {}
    exec(text, names)
    assert names["graph"] is graph
    assert load_pyrender(text) is graph
    assert from_table(json.loads(json.dumps(to_table([graph]), allow_nan=False))) == [graph]


@pytest.mark.parametrize("stage", LEVELS)
def test_pyrender_rebuilds_the_identical_graph_at_every_level(stage):
    graph = LEVELS[stage]()
    verify(graph, stage)
    assert_round_trips(graph)


def test_pyrender_keeps_every_constant_and_tag():
    tagged = f.replace(tag=("part", -1, None, dtypes.bool_.vec(2), x))
    assert_round_trips(UOp.sink(tagged, *[Typed(seed).expression() for seed in range(40)]))


FORMAT_1 = """\
# uop graph, format 1
from uop import dtypes
from uop.ir import Ops, UOp, Variable

u0 = UOp(Ops.VARIABLE, dtypes.index, arg=Variable('x', 0, 9))
u1 = UOp(Ops.CONST, dtypes.index, arg=1)
u2 = UOp(Ops.ADD, dtypes.index, (u0, u1))
graph = u2
"""


def test_format_1_is_written_and_read():
    assert pyrender(x + 1) == FORMAT_1
    assert load_pyrender(FORMAT_1) is x + 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format 1", "format 2", "in format 2, and this uop reads format 1.*upgrade"),
        ("# uop graph", "# something", "not a graph: it must start with"),
        ("(u0, u1))", "(u0, u1)", "not valid Python"),
        ("Ops.ADD", "Ops.PLUS", "line 7 .*no Ops.PLUS"),
        ("dtypes.index, arg=1", "dtypes.int7, arg=1", "line 6 .*no dtype 'int7'"),
        ("arg=1", "arg=1.5", "line 6 .*1.5 is not a constant of dtype index"),
        ("arg=1", "arg=print(1)", r"line 6 .*`print\(1\)` is not a value"),
        ("(u0, u1)", "(u0, u5)", "line 7 .*u5 is not defined above"),
        ("(u0, u1)", "(u0, 1)", "line 7 .*a source is the name of a node"),
        (", 0, 9)", ")", "line 5 .*missing 2 required"),
        ("graph = u2", "graph = u1", "line 8 .*name the last node"),
        ("graph = u2", "", "cut short"),
    ],
)
def test_other_text_is_refused_with_the_line_and_the_cause(old, new, message):
    with pytest.raises(FileFormatError, match=message):
        load_pyrender(FORMAT_1.replace(old, new))


def test_text_that_is_cut_anywhere_is_refused():
    text = pyrender(kernel_level()).rstrip()
    for end in [*range(0, len(text), 7), *range(len(text) - 12, len(text))]:
        with pytest.raises(FileFormatError):
            load_pyrender(text[:end])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "in format 2"),
        ({"roots": [9]}, "9 is not the number"),
        ({"rows": [[]]}, "0 rows"),
    ],
)
def test_a_damaged_table_is_refused(change, message):
    with pytest.raises(FileFormatError, match=message):
        from_table(to_table([x + 1]) | change)


def test_an_argument_that_has_no_text_is_refused():
    with pytest.raises(TypeError, match=r"cannot write frozenset.*Use numbers"):
        pyrender(x.replace(tag=frozenset()))
