"""Runs tests on an emulated AArch64 machine, for `nox -s aarch64`. It needs Debian and qemu-user.

All of Python is emulated, with the AArch64 wheels of llvmlite and NumPy, so the linker, the pool
and the detection of the target run too. It is all unpacked into one folder, not installed.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[2]
MEMBERS = (
    *("uop-core", "uop-schedule", "uop-autodiff", "uop-codegen", "uop-conformance"),
    *("frontend-tensor", "frontend-kernel", "backend-interp", "backend-llvm"),
)

TESTS = (
    *("--pyargs", "uop_conformance", "--device=cpu", "tests/codegen/test_elementary_functions.py"),
    *("tests/llvm/test_elementwise.py", "tests/llvm/test_memory_ops.py"),
    *("tests/llvm/test_control_flow.py", "tests/llvm/test_pool.py"),
    # qemu 7.2 fails an assertion of its own when the child of a busy process starts threads.
    "--deselect=tests/llvm/test_pool.py::test_a_child_forked_amid_compiles",
)


class Core(NamedTuple):
    qemu_name: str
    part_number: str
    features: str


CORES = {
    "cortex-a72": Core("cortex-a72", "0xd08", "fp asimd crc32"),
    "neoverse-n1": Core("neoverse-n1", "0xd0c", "fp asimd crc32 atomics"),
    "neoverse-v1": Core("max,sve256=on,pauth=off", "0xd40", "fp asimd crc32 atomics sve"),
}
"""The first has no atomic instructions beyond load and store exclusive, and the last has SVE."""


def unpack_python(root: Path) -> None:
    """Debian's arm64 Python, through an apt whose state is its own."""
    state = root / "apt"
    for name in ("lists", "archives"):
        (state / name / "partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = ("APT::Architecture=arm64", "APT::Architectures=arm64", f"Dir::Cache={state}")
    settings += (f"Dir::State={state}", f"Dir::State::status={state / 'status'}")
    apt = ["apt-get", "-qq", *(f"--option={setting}" for setting in settings)]
    subprocess.run([*apt, "update"], check=True)
    download = ("install", "--download-only", "--no-install-recommends", "python3", "libstdc++6")
    subprocess.run([*apt, *download], check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    if not (root / "lib").exists():  # Newer releases keep the loader in usr/lib alone.
        (root / "lib").symlink_to("usr/lib")
    shutil.rmtree(state)


def install_members(root: Path) -> None:
    version = (root / "usr/bin/python3").resolve().name.removeprefix("python")
    shutil.rmtree(root / "site", ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={root / 'site'}"]
    pip += [f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", "_2_28")]
    pip += [f"--python-version={version}", "--only-binary=:all:", "--no-warn-conflicts"]
    members = [CHECKOUT / "packages" / name for name in MEMBERS]
    subprocess.run([*pip, *members, "mpmath", "scipy"], check=True)


def write_python(root: Path, qemu: str, core: Core) -> Path:
    """A script that is `sys.executable`, so that a test's child processes are emulated too."""
    # qemu looks for each absolute path under the root first, and LLVM identifies the core by this.
    (root / "proc").mkdir(exist_ok=True)
    fields = {"Features": core.features, "CPU implementer": "0x41", "CPU part": core.part_number}
    (root / "proc/cpuinfo").write_text("".join(f"{k}\t: {v}\n" for k, v in fields.items()))
    python = root / "python"
    command = [qemu, "-L", root, "-cpu", core.qemu_name, "-0", python]
    command += ["-E", f"PYTHONHOME={root / 'usr'}", root / "usr/bin/python3"]
    python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    python.chmod(0o755)
    return python


def main() -> int:
    parser = argparse.ArgumentParser(epilog="Other arguments go to pytest.", allow_abbrev=False)
    parser.add_argument("folder", type=Path, help="where the emulated system is kept")
    parser.add_argument("--core", choices=CORES, default="neoverse-n1")
    options, pytest_arguments = parser.parse_known_args()
    qemu = shutil.which("qemu-aarch64")
    if qemu is None or shutil.which("apt-get") is None:
        parser.error("this needs Debian's qemu-user: apt-get install qemu-user")
    root = options.folder.resolve()
    if not (root / "usr/bin/python3").exists():
        unpack_python(root)
    install_members(root)
    python = write_python(root, qemu, CORES[options.core])
    paths = os.pathsep.join(map(str, (root / "site", CHECKOUT / "tests")))
    environment = os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": ""}
    command = [python, "-m", "pytest", "-p", "aarch64.sampling", *TESTS, *pytest_arguments]
    return subprocess.run(command, cwd=CHECKOUT, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
