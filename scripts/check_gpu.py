"""Runs conformance and the benchmarks on a GPU, and writes what they print to a folder.

It needs neither nox nor a network. uop's own packages are used from the checkout if they are not
installed. Every step runs even if one before it fails, and the exit status is 0 only if none did.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
MEMBERS = (
    *("uop-core", "uop-schedule", "uop-codegen", "uop-autodiff", "uop-conformance"),
    *("frontend-tensor", "frontend-kernel", "backend-interp", "backend-cuda"),
)
DESCRIBE = """
import importlib.metadata, platform, sys
import uop
from uop.plugins.registry import get_device
print(platform.platform(), "Python", platform.python_version())
for package in sorted(importlib.metadata.distributions(), key=lambda package: package.name):
    if package.name in ("cuda-bindings", "numpy", "nvidia-cuda-nvrtc", "pycuda", "torch"):
        print(package.name, package.version)
device = get_device(sys.argv[1])
print(device.name, getattr(device, "model", ""), device.describe(uop.current_options()).target)
"""


def link_missing_members(folder: Path) -> list[Path]:
    """What must be on Python's path. Metadata in `folder` shows uop their plugins."""
    paths = [folder]
    for member in (CHECKOUT / "packages" / name for name in MEMBERS):
        project = tomllib.loads((member / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        name, version = project["name"], project["version"]
        if any(importlib.metadata.distributions(name=name)):
            continue
        metadata = folder / f"{name.replace('-', '_')}-{version}.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n", encoding="utf-8")
        lines = []
        for group, entries in project.get("entry-points", {}).items():
            lines += [f"[{group}]", *(f"{key} = {value}" for key, value in entries.items())]
        (metadata / "entry_points.txt").write_text("\n".join(lines), encoding="utf-8")
        paths.append(member / "src")
    return paths


def steps(device: str, tiny: bool) -> dict[str, list[str]]:
    """Python's arguments, by the name of the file that gets the output."""
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "uop_conformance", "--device", device]
    kit = "uop_conformance.test_queues" if tiny else "uop_conformance"
    found = {
        "machine.txt": ["-c", DESCRIBE, device],
        "conformance.txt": [*pytest, "--pyargs", kit],
    }
    if device.startswith("cuda"):
        checks = CHECKOUT / "tests" / "cuda" / "on_device" / "check_tensor_cores.py"
        found["tensor-cores.txt"] = [*pytest, "-c", "pytest.ini", "--noconftest", str(checks)]
    benchmarks = [str(CHECKOUT / "benchmarks" / "on_cuda.py"), "--device", device]
    return found | {"benchmarks.md": benchmarks + ["--tiny"] * tiny}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the results go")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="only show that each step runs")
    arguments = parser.parse_args()
    try:
        arguments.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder for the results: {error}")
    summary, has_failed = [], False
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "pytest.ini").touch()
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        paths = [*link_missing_members(Path(scratch)), *(Path(path).absolute() for path in given)]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
        for name, command in steps(arguments.device, arguments.tiny).items():
            start = time.monotonic()
            with (arguments.folder / name).open("wb") as output:
                status = subprocess.call(
                    [sys.executable, "-u", *command],
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    cwd=scratch,
                    env=environment,
                )
            has_failed |= status != 0
            verdict = f"FAILED with status {status}" if status else "passed"
            summary.append(f"{name}: {verdict}, in {time.monotonic() - start:.0f} s\n")
            print(summary[-1], end="", flush=True)
            (arguments.folder / "summary.txt").write_text("".join(summary), encoding="utf-8")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
