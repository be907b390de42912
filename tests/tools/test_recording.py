"""What `uop viz` records, and how it treats the script."""

import base64
import gzip
import json
import re
import textwrap
import weakref

import numpy as np
import pytest

import uop
from uop.ir import PatternMatcher, UOp, UPat, graph_rewrite, rewrite
from uop.runtime import origins
from uop_tools.viz import recorder


def contents_of(page):
    packed = re.search(r'<script id="data"[^>]*>([^<]*)<', page.read_text(encoding="utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def lines_by_kernel(contents):
    """The comment that ends each of a kernel's lines."""
    texts = {(file, line): text for file, line, text in contents["excerpts"]}
    return {
        unit["name"]: {texts[*contents["lines"][n]].partition("# ")[2] for n in unit["lines"]}
        for unit in contents["units"]
        if unit["isKernel"]
    }


@pytest.fixture
def viz(command, folder, monkeypatch):
    monkeypatch.chdir(folder)

    def run(source, *arguments):
        script = folder / "mon script.py"
        script.write_text("import sys, uop, numpy as np\n" + textwrap.dedent(source), "utf-8")
        outcome = command("viz", script.name, *arguments)
        return outcome, contents_of(folder / "mon script.html")

    return run


def test_each_kernel_has_the_lines_that_it_computes_through_jit_and_repeats(viz):
    (status, _, _), contents = viz(
        """
        @uop.jit
        def f(a, b):
            a = uop.sqrt(a)  # root
            a = a.sum(axis=0).contiguous()  # sum
            b = (b * b).contiguous()  # first square
            c = (b * b).contiguous()  # second square
            return a[0] + c[0]  # end

        shapes = (13, 17), (19,)
        f(*(uop.asarray(np.ones(shape, np.float32)) for shape in shapes)).item()
        """
    )
    assert status == 0
    assert lines_by_kernel(contents) == {
        "reduce_17_13": {"root", "sum"},
        "map_19": {"first square", "second square"},
        "map": {"end"},
    }
    assert [unit["calls"] for unit in contents["units"] if unit["name"] == "map_19"] == [2]


@pytest.mark.parametrize(("array", "call"), [("np", set()), ("uop", {"call"})])
def test_a_users_kernel_has_the_lines_of_its_body_and_its_helpers(viz, array, call):
    _, contents = viz(
        f"""
        def halve(x):
            return x / 2  # helper

        @uop.kernel
        def decay_{array}(a):
            for i in range(1, len(a)):  # loop
                a[i] = halve(a[i - 1])  # body

        a = {array}.asarray(np.ones(9, np.float32))
        decay_{array}(a)  # call
        a.tolist()
        """
    )
    assert lines_by_kernel(contents)[f"decay_{array}"] - {"call"} == {"helper", "loop", "body"}
    assert call <= lines_by_kernel(contents)[f"decay_{array}"]


def test_a_thread_of_the_script_and_a_second_device_are_recorded(viz):
    _, contents = viz(
        """
        import threading
        def work(device):
            (uop.asarray(np.ones(23, np.float32), device=device) * 29).realize()
        thread = threading.Thread(target=work, args=["cpu"])
        thread.start(), thread.join()
        work("interp")
        """
    )
    kernels = [(u["device"], u["calls"]) for u in contents["units"] if u["isKernel"]]
    assert kernels == [("cpu", 1), ("interp", 1)]
    assert [u["kernels"] for u in contents["units"] if not u["isKernel"]] == [[1], [3]]


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("sys.exit()", 0, ""),
        ("sys.exit(7)", 7, ""),
        ("sys.exit('no more')", 1, "no more"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
        ("import os; os.chdir('..')", 0, ""),
    ],
)
def test_however_a_script_ends_it_gets_its_page_and_its_status(viz, ending, status, message):
    outcome, contents = viz(f"uop.arange(31, device='interp').realize()\n{ending}")
    assert outcome.status == contents["status"] == status
    assert message in outcome.err and "runpy" not in outcome.err
    assert len(contents["timeline"]["events"]) >= 1


def test_a_script_that_does_not_parse_gets_an_empty_page(viz):
    outcome, contents = viz("def")
    assert outcome.status == 1 and "SyntaxError" in outcome.err and contents["units"] == []


def test_a_script_runs_as_main_with_its_arguments_and_its_neighbours(viz, folder):
    (folder / "neighbour_of_script.py").write_text("WORD = 'near'")
    source = "from neighbour_of_script import WORD\nprint(__name__, WORD, *sys.argv[1:])"
    outcome, _ = viz(source, "-o", "--help", "x")
    assert outcome.out == "__main__ near -o --help x\n"


def test_a_missing_script_or_an_unusable_page_is_refused_before_the_run(command, folder):
    script = folder / "script.py"
    script.write_text("print('ran')")
    for arguments in (
        [folder / "absent.py"],
        ["-o", folder / "absent" / "page.html", script],
        ["-o", folder, script],
        ["-o", script, script],
    ):
        status, out, err = command("viz", *arguments)
        assert (status, out) == (1, "") and err.startswith("uop viz: ")
    assert script.read_text() == "print('ran')"


def test_recording_keeps_no_node_alive_and_leaves_nothing_behind():
    with recorder.Recorder().listening():
        x = uop.asarray(np.ones(3, np.float32), device="interp")
        watched = weakref.ref((x + 1).uop)
        assert watched() is None and (x * 3).uop.origin.file == __file__
    assert not rewrite.OBSERVERS and not origins.FOLLOWERS
    assert (x * 5).uop.origin is None


def test_rewrites_beyond_the_bound_are_counted(viz, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_NODES", -1)
    _, contents = viz("uop.arange(37 * 4, device='interp').reshape(37, 4).T.sum(0).realize()")
    steps = [step for unit in contents["units"] for step in unit["steps"]]
    assert sum(step["omitted"] for step in steps) > 0 == sum(len(s["rewrites"]) for s in steps)


def test_an_observer_hears_of_each_rule_and_not_of_nodes_that_are_only_rebuilt(monkeypatch):
    rules, heard = PatternMatcher(), []
    monkeypatch.setattr(rewrite, "OBSERVERS", [lambda *event: heard.append(event)])

    @rules.add(UPat.var("x") * 2)
    def double(x):
        return x + x

    def rename(node, src):
        return b if node is a else node.replace(src=src)

    a, b = UOp.variable("a"), UOp.variable("b")
    graph_rewrite(a * 2 - 1, rules)
    rewrite.transform(a - 1, rename)
    assert heard == [(double, a * 2, a + a), (rename, a, b)]


def test_a_kernels_name_reaches_the_page_as_it_is_and_the_source_escaped(viz):
    _, contents = viz(
        """
        @uop.kernel
        def déjà_vu(a):
            assert len(a), "*/ ret void"
            a[0] = 1

        déjà_vu(np.ones(4, np.int32))
        """
    )
    (kernel,) = contents["units"]
    assert kernel["name"] == "déjà_vu"
    assert kernel["source"].isascii() and "*/" not in kernel["source"]
