"""Each set that is installed by path is complete, so that pip looks for no member in a registry."""

import re
import tomllib

import pytest

from support.manuals import CHECKOUT


def project_in(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]


ROOT = project_in(CHECKOUT)
MEMBERS = {x["name"]: x for x in map(project_in, CHECKOUT.glob("packages/*/"))}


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
