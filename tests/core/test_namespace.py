"""The names of `uop`: what they load, and that the table, the stub and the frontend agree."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import uop
import uop_kernel
import uop_tensor.names
from uop.catalog import NAMES
from uop.namespace import CORE_NAMES


def output_of(program: str) -> str:
    return subprocess.check_output([sys.executable, "-c", program], text=True).strip()


def test_importing_uop_loads_no_plugin_and_no_library():
    loaded = output_of("import sys, uop; print(*sys.modules)").split()
    assert not [name for name in loaded if name.startswith(("uop_", "llvmlite", "numpy", "pluggy"))]


def test_importing_a_part_of_core_loads_no_plugin():
    loaded = output_of("import sys; from uop import dtypes, ir; print(*sys.modules)").split()
    assert "uop.ir" in loaded
    assert not [name for name in loaded if name.startswith("uop_")]


def test_loading_the_plugins_loads_no_frontend():
    loaded = output_of("import sys, uop; uop.devices(); print(*sys.modules)").split()
    frontends = [x for x in loaded if x.startswith(("uop_tensor.", "uop_kernel.", "uop_autodiff"))]
    assert sorted(frontends) == ["uop_kernel.plugin", "uop_tensor.plugin"]


def test_the_table_is_what_the_frontends_export():
    assert sorted(NAMES) == sorted([*uop_tensor.names.__all__, *uop_kernel.__all__])
    assert not NAMES.keys() & CORE_NAMES.keys()
    for frontend in (uop_tensor, uop_kernel):
        assert all(getattr(uop, name) is getattr(frontend, name) for name in frontend.__all__)


def test_the_stub_declares_the_names_that_exist():
    stub = ast.parse(Path(uop.__file__).with_suffix(".pyi").read_text())
    declared, starred = set(), set()
    for statement in stub.body:
        if isinstance(statement, ast.Assign):
            declared.add(statement.targets[0].id)
        elif isinstance(statement, ast.ImportFrom):
            declared.update(alias.name for alias in statement.names if alias.name == alias.asname)
            starred.update(statement.module for alias in statement.names if alias.name == "*")
    assert declared == {*CORE_NAMES, "nn", "optim"}
    assert starred == {package.module for package in NAMES.values()}


def test_a_star_import_gives_every_listed_name():
    namespace = {}
    exec("from uop import *", namespace)
    assert namespace.keys() - {"__builtins__"} == set(dir(uop)) >= {*CORE_NAMES, *NAMES}
    assert namespace["bool"].name == "bool"


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'uop' has no attribute 'asaray'"):
        _ = uop.asaray


@pytest.mark.parametrize(("theirs", "ours"), [("array", "asarray"), ("arctan2", "atan2")])
def test_another_librarys_name_gives_our_spelling(theirs, ours):
    with pytest.raises(AttributeError, match=f"Use uop.{ours}"):
        getattr(uop, theirs)


def test_functional_is_a_real_module_with_the_frontends_functions():
    import uop.nn.functional
    from uop_tensor.nn import functional

    assert "softmax" in uop.nn.functional.__all__
    for name in functional.__all__:
        assert getattr(uop.nn.functional, name) is getattr(functional, name)


@pytest.mark.parametrize("statement", ["uop.asarray", "import uop.nn.functional"])
def test_a_missing_frontend_says_what_to_install(statement):
    message = output_of(
        "import sys, uop; sys.modules['uop_tensor'] = None\n"
        f"try: {statement}\nexcept uop.MissingPackageError as error: print(error)"
    )
    assert "uop-frontend-tensor" in message and "pip install ." in message
