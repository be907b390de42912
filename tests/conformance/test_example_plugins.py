"""The example plugins use public names alone, and do what docs/plugins.md says."""

import ast
import importlib
import re
import subprocess
import sys

import numpy as np
import pytest

import uop
from promises import python_names, snapshot
from support.example_plugins import EXAMPLES, environment_with
from support.manuals import read_page
from uop.ir import Ops, Signature, UOp, loops
from uop.plugins import PassContext, registry

MANUAL = read_page("plugins.md")
PUBLIC = set(snapshot.kept())
PRIVATE_MEMBERS = {line.partition(".")[2] for line in python_names.PRIVATE} - {
    name.rpartition(".")[2] for name in PUBLIC
}


def unpromised(source):
    """What some code takes from uop that is not public."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names if re.match(r"uop[._]", alias.name)]
        elif isinstance(node, ast.ImportFrom) and re.match(r"uop(?!_example)", node.module):
            found += {f"{node.module}.{alias.name}" for alias in node.names} - PUBLIC
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            # Python documents a library's `_handle` and a named tuple's `_replace`.
            is_private = re.match(r"_(?!_|handle$|replace$)", node.attr) and owner != "self"
            is_missing = owner == "uop" and f"uop.{node.attr}" not in PUBLIC
            if is_private or is_missing or node.attr in PRIVATE_MEMBERS:
                found.append(f"{owner}.{node.attr}")
    return found


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*/src/*/*.py")), ids=lambda x: x.name)
def test_an_example_uses_public_names_alone(path):
    assert not unpromised(path.read_text())


@pytest.mark.parametrize(
    "source",
    [
        "import uop.runtime.running.plan",
        "from uop.runtime.planning.lowering import lower",
        "from uop.dtypes import BY_NAME",
        "from uop.ir.blocks import touching_memory",
        "uop.catalog.NAMES",
        "node._scopes",
        "node.payload",
    ],
)
def test_a_name_that_is_not_promised_is_noticed(source):
    assert unpromised(source)


def imported(example, module, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / example / "src")
    return importlib.import_module(module)


@pytest.fixture
def toolbox(monkeypatch):
    with registry.plugged(imported("toolbox", "uop_example_toolbox", monkeypatch)):
        yield


@pytest.mark.parametrize(("dtype", "products"), [(np.int8, 1), (np.float32, 2)])
def test_the_pass_factors_integers_alone(toolbox, dtype, products):
    x, a, b = arrays = np.array([[100, -7], [90, 3], [80, 5]], dtype)
    tx, ta, tb = map(uop.asarray, arrays)
    total = tx * ta + tx * tb
    steps = registry.get_passes(uop.ir.Stage.TENSOR, uop.Options())
    (step,) = (step for step in steps if step.name == "factor_products")
    context = PassContext(registry.get_device().describe(uop.Options()), uop.Options())
    assert sum(n.op is Ops.MUL for n in step.run(total.uop, context).toposort()) == products
    assert total.tolist() == (x * a + x * b).tolist()


def test_the_scheduler_writes_a_reduction_to_memory(toolbox):
    array, launched = np.arange(12, dtype=np.float32).reshape(3, 4), {}
    for scheduler in ("fuse", "stored_reductions"):
        x = uop.asarray(array)
        with uop.options(scheduler=scheduler, multi_output=False), uop.profile() as profile:
            found = (x - x.max(axis=1, keepdims=True)).tolist()
        assert found == [[-3, -2, -1, 0]] * 3
        launched[scheduler] = len(profile.launches)
    assert launched == {"fuse": 1, "stored_reductions": 2}


def test_the_frontend_is_lazy_differentiable_and_checks_its_arguments(toolbox):
    x = uop.asarray([0.0, 2.0, -3.0])
    assert uop.jit(lambda x: uop.polyval([2, -1, 5], x))(x).tolist() == [5, 11, 26]
    assert uop.grad(lambda x: uop.polyval([2, -1, 5], x).sum())(x).tolist() == [-1, 7, -13]
    with pytest.raises(uop.DTypeError, match="int64"):
        uop.polyval([1, 2], uop.asarray([1]))
    with pytest.raises(uop.ShapeError, match="not 1"):
        uop.polyval([1], x)


@pytest.mark.parametrize(
    ("example", "heading"), [("c-backend", "A backend"), ("toolbox", "A pass, a scheduler")]
)
def test_the_code_of_the_manual_runs_with_an_example_installed(example, heading, tmp_path):
    code = re.search(rf"## {heading}.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1]
    assert "assert" in code
    env = environment_with(example, tmp_path)
    subprocess.run([sys.executable, "-W", "error", "-c", code], env=env, check=True)


def test_the_backend_says_what_to_do_without_a_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(uop.DeviceError, match=r"no-such-compiler.*set CC"):
        imported("c-backend", "uop_example_c.device", monkeypatch).CDevice(0)


def test_the_backend_shows_its_compilers_log_and_keeps_the_source(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    device = imported("c-backend", "uop_example_c.device", monkeypatch).CDevice(0)
    value = UOp(Ops.CUSTOM, uop.int32, (), "undeclared_name")
    result = loops.store(loops.param(0, uop.int32, 1), 0, value)
    with pytest.raises(uop.CompileError, match=r"(?s)kernel\.c:\n.*undeclared_name"):
        device.compile(UOp.sink(result, arg=Signature("broken", 1)), uop.Options())
    (source,) = tmp_path.glob("*/kernel.c")
    assert "undeclared_name" in source.read_text()
