"""The project's checks. `nox` runs all of lint, tests and install; `nox -s bench` measures.

Sessions inherit the environment, so settings for pip and the Hugging Face hub reach them.
"""

import ctypes.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
MEMBERS = sorted(path.parent for path in Path("packages").glob("*/pyproject.toml"))
KIT = (
    *("uop-core", "uop-schedule", "uop-autodiff", "frontend-tensor", "frontend-kernel"),
    *("backend-interp", "uop-conformance"),
)
BACKENDS = {
    "cpu": "packages/backend-llvm",
    "opencl": "packages/backend-opencl",
    "cuda": "packages/backend-cuda",
    "c": "examples/plugins/c-backend",
}
NO_TEST_RAN = 5
PYTHONS = {"oldest": "3.11", "newest": "3.15"}
# Two workers fill two cores, where the spinning threads of a peer's pool would only slow the other.
PYTEST = ("pytest", "--numprocesses=2", "--dist=worksteal")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _install_members(session: nox.Session, members: list[Path], *requirements: str) -> None:
    """One command for all members, so that pip looks for none of them in a registry.

    They share one builder. Python compiles the few modules that are imported, and keeps them.
    """
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install("--no-compile", *PROJECT["build-system"]["requires"])
    editable = (f"--editable={member}" for member in members)
    session.install("--no-compile", "--no-build-isolation", *editable, *requirements)


def _install(session: nox.Session, *groups: str) -> None:
    """A member needs PyTorch, and the group `torch` keeps every session on one release of it."""
    _install_members(session, MEMBERS, *nox.project.dependency_groups(PROJECT, "torch", *groups))


def _lint(session: nox.Session) -> None:
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def check(session: nox.Session) -> None:
    """`lint` and `tests` in one environment, with `install` on the core that they leave idle."""
    command = sys.executable, "-m", "nox", "--session=install"
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stdout=log, stderr=log) as beside:
            _install(session, "lint", "test")
            _lint(session)
            session.run(*PYTEST, "--durations=20", env=ONE_THREAD)
        log.seek(0)
        print(log.read(), flush=True)
    if beside.returncode:
        session.error("the session `install` failed")


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Style, types, and the direction of imports."""
    _install(session, "lint")
    _lint(session)


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """The test suite. Arguments after -- go to pytest."""
    _install(session, "test")
    session.run(*PYTEST, *session.posargs, env=ONE_THREAD)


@nox.session(default=False)
@nox.parametrize("python", list(PYTHONS.values()), ids=list(PYTHONS))
def versions(session: nox.Session) -> None:
    """The tests that need no PyTorch, at each end of what is supported. Arguments go to pytest.

    The oldest Python gets the floor of each dependency, and the newest its latest release.
    """
    members = [member for member in MEMBERS if member.name != "frontend-torch"]
    projects = (nox.project.load_toml(member / "pyproject.toml")["project"] for member in members)
    lines = " ".join(line for project in projects for line in project["dependencies"])
    floors = {f"{name}=={floor}" for name, floor in re.findall(r"([\w-]+)>=([\d.]+)", lines)}
    pins = sorted(floors) if session.python == PYTHONS["oldest"] else []
    _install_members(session, members, *pins, *nox.project.dependency_groups(PROJECT, "versions"))
    lenient = "-p", "support.absent_peers", "--ignore=tests/torch_frontend"
    session.run(*PYTEST, *lenient, *session.posargs, env=ONE_THREAD)


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """The tests that are too long for every run. Arguments after -- go to pytest."""
    _install(session, "test")
    session.run(*PYTEST, "-m", "slow", *session.posargs)


@nox.session(default=False)
def install(session: nox.Session) -> None:
    """Installs from wheels and from git, outside the checkout and with no C compiler."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install(*nox.project.dependency_groups(PROJECT, "install"))
    # The suite's fixtures import uop, which this session must not have.
    session.run("pytest", "--noconftest", "-m", "install", "tests/packaging/test_install.py")


@nox.session(default=False)
@nox.parametrize("device", list(BACKENDS), ids=list(BACKENDS))
def devices(session: nox.Session, device: str) -> None:
    """The conformance kit on one backend, installed alone. Arguments after -- go to pytest."""
    # pycuda is built from source, and links only where there is a driver.
    extra = "[pycuda]" if device == "cuda" and ctypes.util.find_library("cuda") else ""
    members = (f"./packages/{name}" for name in (*KIT, "uop-codegen"))
    session.install(*members, f"./{BACKENDS[device]}{extra}")
    kit = ("-m", "pytest", "-q", "--pyargs", "uop_conformance", "--device", device)
    command = [Path(session.bin, "python").absolute(), *kit, *session.posargs]
    # In the environment's own folder, pytest finds none of the checkout's fixtures or settings.
    folder = Path(session.create_tmp())
    (folder / "pytest.ini").touch()
    status = subprocess.run(command, cwd=folder, check=False).returncode
    if status == NO_TEST_RAN:
        session.skip(f"not run: this machine has no usable {device} device")
    if status:
        session.error(f"{device} failed the conformance kit")


@nox.session(default=False)
@nox.parametrize("side", ["after", "before"], ids=["after", "before"])
def guard_pages(session: nox.Session, side: str) -> None:
    """The kit on `cpu`, with a guard page beside each buffer. Arguments after -- go to pytest."""
    _install(session, "test")
    guards = ("-p", "support.guard_pages", f"--guard-pages={side}")
    kit = ("--pyargs", "uop_conformance", "--device=cpu")
    session.run("pytest", *guards, *kit, *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def aarch64(session: nox.Session) -> None:
    """Tests of `cpu` under qemu-user. Arguments after -- go to tests/aarch64/emulate.py."""
    session.run("python", "tests/aarch64/emulate.py", session.create_tmp(), *session.posargs)


@nox.session(default=False)
def math_errors(session: nox.Session) -> None:
    """Measure the errors in docs/math.md. Arguments after -- name the functions."""
    _install(session, "test")
    session.env["PYTHONPATH"] = "tests"
    session.run("python", "scripts/measure_errors.py", *session.posargs)


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Compare random programs with NumPy and Python. Arguments after -- go to tests/fuzzing."""
    _install(session, "test")
    session.run("python", "-m", "fuzzing", *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def growth(session: nox.Session) -> None:
    """What ten times the work costs. Arguments after -- go to tests/limits/probe.py."""
    _install(session)
    session.run("python", "tests/limits/probe.py", *session.posargs)


@nox.session(default=False)
def memory(session: nox.Session) -> None:
    """Check that memory stays flat. Arguments after -- go to scripts/measure_memory.py."""
    _install(session)
    session.run("python", "scripts/measure_memory.py", *session.posargs)


@nox.session(default=False)
def reference(session: nox.Session) -> None:
    """Write docs/reference/ from the docstrings."""
    _install(session)
    session.run("python", "scripts/write_reference.py")


@nox.session(default=False)
def promises(session: nox.Session) -> None:
    """Add what has become public to tests/promises/public.txt."""
    _install(session)
    session.run("python", "-m", "promises.snapshot", env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure beside peers; tinygrad needs clang. Arguments after -- go to benchmarks/run.py."""
    _install(session, "bench")
    # A limit on OpenBLAS would slow NumPy, and flatter uop.
    unset = dict.fromkeys(name for name in os.environ if name.startswith("OPENBLAS_"))
    session.run("python", "benchmarks/run.py", *session.posargs, env=unset)


@nox.session(default=False)
def bench_report(session: nox.Session) -> None:
    """Write the tables and the plot of what `bench` measured."""
    session.install(*nox.project.dependency_groups(PROJECT, "plots"))
    session.run("python", "benchmarks/report.py", *session.posargs)


@nox.session(default=False)
def bench_opencl(session: nox.Session) -> None:
    """Measure `opencl` beside tinygrad. Arguments after -- go to benchmarks/opencl.py."""
    _install(session, "bench-opencl")
    session.run("python", "benchmarks/opencl.py", *session.posargs)


@nox.session(default=False)
def bench_distributed(session: nox.Session) -> None:
    """Measure training on MPI's ranks. Arguments after -- go to benchmarks/distributed.py."""
    _install(session, "bench-distributed")
    session.run("python", "benchmarks/distributed.py", *session.posargs)


@nox.session(default=False)
def statements(session: nox.Session) -> None:
    """Count what the optimiser removes from kernels, and draw docs/images/statements.png."""
    _install(session, "plots")
    session.run("python", "benchmarks/statements.py", *session.posargs)


@nox.session(default=False)
def onnx_operators(session: nox.Session) -> None:
    """Run all of ONNX's node tests on `cpu`, and write docs/onnx_operators.md."""
    _install(session)
    session.run("python", "tests/onnx_frontend/node_cases.py", "--table")


@nox.session(default=False)
def bench_onnx(session: nox.Session) -> None:
    """Measure beside ONNX Runtime. Arguments after -- go to benchmarks/onnx_models.py."""
    _install(session, "onnx")
    session.run("python", "benchmarks/onnx_models.py", *session.posargs)


@nox.session(default=False)
def bench_torch(session: nox.Session) -> None:
    """Measure torch.compile beside Inductor. Arguments after -- go to its benchmark."""
    _install(session, "models")
    session.run("python", "benchmarks/torch_compile.py", *session.posargs)
