"""The example plugins, seen through their entry points by one process and by no other test."""

import os
import tomllib

from support.manuals import CHECKOUT

EXAMPLES = CHECKOUT / "examples" / "plugins"


def environment_with(example, site):
    """The variables of a process that has an example installed, with its metadata in `site`."""
    project = tomllib.loads((EXAMPLES / example / "pyproject.toml").read_text())["project"]
    name, version = project["name"], project["version"]
    metadata = site / f"{name.replace('-', '_')}-{version}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    entries = (f"{key} = {module}\n" for key, module in project["entry-points"]["uop"].items())
    (metadata / "entry_points.txt").write_text("[uop]\n" + "".join(entries))
    return os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{EXAMPLES / example / 'src'}"}
