"""What each package says that it needs is true, and pip looks for no member in a registry."""

import re
import sys
import tomllib
from itertools import chain

import pytest

from support.manuals import CHECKOUT


def project_in(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]


ROOT = project_in(CHECKOUT)
MEMBERS = {x["name"]: x for x in map(project_in, CHECKOUT.glob("packages/*/"))}
STANDARD = sys.stdlib_module_names | {"annotationlib"}  # Which came with Python 3.14.
DISTRIBUTIONS = {"cuda": "cuda_bindings", "google": "protobuf"}


def members_in(requirements):
    return {match[0] for line in requirements if (match := re.match(r"uop[\w-]*", line))}


@pytest.mark.parametrize("extra", [None, *ROOT["optional-dependencies"]])
def test_an_extra_lists_every_member_that_it_needs(extra):
    listed = members_in([*ROOT["dependencies"], *ROOT["optional-dependencies"].get(extra, ())])
    for name in listed:
        assert members_in(MEMBERS[name]["dependencies"]) <= listed, name


@pytest.mark.parametrize("name", [name for name in MEMBERS if name.startswith("uop-backend-")])
def test_a_backend_needs_no_member_but_core_and_codegen(name):
    assert members_in(MEMBERS[name]["dependencies"]) <= {"uop-core", "uop-codegen"}


def imported_by(folder):
    """The top-level modules that a member's sources import, but for its own and Python's."""
    text = "\n".join(path.read_text(encoding="utf-8") for path in folder.glob("src/**/*.py"))
    statement = r"(?m)^ *(?:import (\w+)[\w.]*(?: as \w+)?(?:$|  #)|from (\w+)[\w.]* import )"
    found = re.findall(statement, text)
    modules = {plain or qualified for plain, qualified in found}
    return {name for name in modules - STANDARD if not name.startswith("uop")}


@pytest.mark.parametrize("folder", sorted(CHECKOUT.glob("packages/*/")), ids=lambda x: x.name)
def test_a_member_requires_each_library_that_it_imports(folder):
    """The tests' environment has far more, so nothing else would notice."""
    project = project_in(folder)
    lines = [*project["dependencies"], *chain(*project.get("optional-dependencies", {}).values())]
    required = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in lines}
    assert {DISTRIBUTIONS.get(name, name) for name in imported_by(folder)} <= required


@pytest.mark.parametrize("name", MEMBERS)
def test_a_member_names_the_pythons_that_the_session_versions_spans(name):
    noxfile = (CHECKOUT / "noxfile.py").read_text(encoding="utf-8")
    low, high = map(int, re.search(r'"oldest": "3.(\d+)", "newest": "3.(\d+)"', noxfile).groups())
    named = re.findall(r"Python :: 3\.(\d+)", " ".join(MEMBERS[name]["classifiers"]))
    assert MEMBERS[name]["requires-python"] == f">=3.{low}"
    # Only the oldest has been run with PyTorch.
    assert list(map(int, named)) == ([low] if "torch" in name else [*range(low, high + 1)])
