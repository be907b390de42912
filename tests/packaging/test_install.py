"""uop installs and runs in a fresh environment, outside the checkout, with no C compiler."""

import json
import os
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

CHECKOUT = Path(__file__).parents[2]
MATMUL = """
import json, sys, uop
eager = [name for name in sys.modules if name.startswith(("uop_", "llvmlite"))]
import uop.nn.functional
with uop.profile() as profile:
    product = (uop.asarray([[1.0, 2.0], [3.0, 4.0]]) @ uop.asarray([[5.0, 6.0], [7.0, 8.0]]))
    values = product.tolist()
print(json.dumps([values, str(product.device), len(profile.launches), eager, uop.__file__]))
"""
GRADIENT_OF_A_KERNEL = """
import uop

@uop.kernel
def dot(x, y):
    total = 0.0
    for i in uop.parallel(x.shape[0]):
        total += x[i] * y[i]
    return total

value, slope = uop.value_and_grad(lambda x: dot(x, x))(uop.asarray([1.0, 2.0, 3.0]))
print(value.item(), slope.tolist())
"""
SAVE_A_MODEL = """
import numpy, onnx

text = '<ir_version: 10, opset_import: ["" : 20]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
onnx.save(onnx.parser.parse_model(text), "net.onnx")
numpy.save("x.npy", [-1.0, 3.0])
"""
OTHER_BACKENDS = {"uop_backend_opencl": "opencl", "uop_backend_cuda": "cuda", "uop_example_c": "c"}
TORCH_FRONTEND = "uop_frontend_torch"
OPEN_ALONE = """
import importlib.util, sys, uop
from uop.plugins import registry

assert not registry.failures() and importlib.util.find_spec("llvmlite") is None
try:
    print("opened", registry.get_device(sys.argv[1]).name)
except uop.DeviceError as error:
    is_broken = isinstance(error.__cause__, ImportError) and "pycuda" not in str(error)
    print(error if is_broken or "uop has no device" in str(error) else "absent")
"""


def run(*command, **keywords) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A new virtual environment whose path holds its own programs and git, and nothing else."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        venv.create(folder / "venv")
        programs = folder / "venv" / "bin"
        (programs / "git").symlink_to(shutil.which("git"))
        self.python = programs / "python"
        dropped = {"PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "CC", "CXX"}
        inherited = {k: v for k, v in os.environ.items() if k not in dropped}
        self.variables = inherited | {"PATH": str(programs), "UOP_CACHE_DIR": str(folder / "cache")}

    def run(self, *arguments) -> str:
        return run(self.python, *arguments, cwd=self.folder, env=self.variables)

    def install(self, *requirements) -> None:
        """With this session's pip, and no bytecode: both take longer to set up than to use."""
        pip = sys.executable, "-m", "pip", "--python", self.python
        run(*pip, "install", "--no-compile", *requirements, cwd=self.folder, env=self.variables)

    def error_of(self, statement: str) -> str:
        return self.run("-c", f"import uop\ntry: {statement}\nexcept uop.UopError as e: print(e)")

    def assert_multiplies(self) -> None:
        values, device, launches, eager, location = json.loads(self.run("-c", MATMUL))
        assert values == [[19, 22], [43, 50]]
        assert (device, launches, eager) == ("cpu", 1, [])
        assert Path(location).is_relative_to(self.folder)

    def assert_differentiates_a_kernel(self) -> None:
        script = self.folder / "gradient.py"  # A kernel needs its source in a file.
        script.write_text(GRADIENT_OF_A_KERNEL)
        assert self.run(script) == "14.0 [2.0, 4.0, 6.0]\n"


@pytest.fixture
def environment(tmp_path):
    yield Environment(tmp_path)
    shutil.rmtree(tmp_path / "venv")


@pytest.fixture(scope="module")
def repository(tmp_path_factory) -> Path:
    """The sources as they are now, committed or not, in a repository of their own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("packages", "examples/plugins"):
        shutil.copytree(
            CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    settings = ("user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false")
    git = ("git", *(word for setting in settings for word in ("-c", setting)))
    for command in (("init",), ("add", "."), ("commit", "--message=Sources")):
        run(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheels(repository, tmp_path_factory) -> dict[str, Path]:
    """The wheel of each member and of each example plugin, built from its source distribution."""
    folder = tmp_path_factory.mktemp("wheels")
    build = sys.executable, "-m", "build", "--no-isolation", "--outdir", folder
    projects = [*repository.glob("packages/*/"), *repository.glob("examples/plugins/*/")]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda project: run(*build, project), projects))
    return {wheel.name.partition("-")[0]: wheel for wheel in folder.glob("*.whl")}


def test_the_wheels_run_a_matmul_a_kernel_a_plugin_and_the_kit(environment, wheels):
    apart = {*OTHER_BACKENDS, TORCH_FRONTEND}
    environment.install(*(wheel for name, wheel in wheels.items() if name not in apart))
    environment.assert_multiplies()
    environment.assert_differentiates_a_kernel()
    polynomial = "import uop; print(uop.polyval([2, 1], uop.asarray([3.0])).item())"
    assert environment.run("-c", polynomial) == "7.0\n"
    environment.run("-m", "uop_tools", "viz", "gradient.py")  # Its page is made of data files.
    assert "<canvas" in (environment.folder / "gradient.html").read_text(encoding="utf-8")
    kit = "-m", "pytest", "--pyargs", "uop_conformance.test_queues", "--device", "cpu"
    assert "\ncpu: passed\n" in environment.run(*kit)


@pytest.mark.parametrize("backend", OTHER_BACKENDS)
def test_a_backend_installs_alone_and_opens_or_says_why_not(environment, wheels, backend):
    environment.install(wheels["uop_core"], wheels["uop_codegen"], wheels[backend])
    kind = OTHER_BACKENDS[backend]
    assert environment.run("-c", OPEN_ALONE, kind) in (f"opened {kind}\n", "absent\n")


def test_the_torch_wheel_has_the_entry_point_that_pytorch_looks_for(environment, wheels):
    """PyTorch itself would take longer to install than all else here."""
    environment.install("--no-deps", wheels[TORCH_FRONTEND])
    program = (
        "from importlib import metadata, util;"
        "(point,) = metadata.entry_points(group='torch_dynamo_backends');"
        "print(point.name, util.find_spec(point.module) is not None)"
    )
    assert environment.run("-c", program) == "uop True\n"


def test_autodiff_needs_core_alone(environment, wheels):
    environment.install(wheels["uop_core"], wheels["uop_autodiff"])
    program = (
        "import uop, uop.ir as ir, uop_autodiff; x = ir.UOp.variable('x', dtype=uop.float32);"
        "(slope,) = uop_autodiff.vjp([x * x], [ir.UOp.const(1, uop.float32)], [x]);"
        "print(ir.evaluate(slope, {'x': 3.0}))"
    )
    assert environment.run("-c", program) == "6.0\n"


def test_an_install_from_git_runs_a_matmul_and_a_kernel(environment, repository):
    environment.install(f"git+{repository.as_uri()}")
    environment.assert_multiplies()
    environment.assert_differentiates_a_kernel()
    assert 'pip install ".[interp]"' in environment.error_of("uop.asarray([1], device='interp')")


def test_the_extra_for_examples_is_enough_to_run_gpt2(environment, repository):
    environment.install(f"{repository}[examples]")
    printed = environment.run(CHECKOUT / "examples" / "gpt2.py", "The meaning of life is")
    assert printed.startswith("The meaning of life is not the same as the meaning of death.")
    assert "tokens per second" in printed


def test_the_extras_for_onnx_and_tools_are_enough_for_the_command(environment, repository):
    environment.install(f"{repository}[onnx,tools]")
    environment.run("-c", SAVE_A_MODEL)
    command = environment.python.with_name("uop"), "run", "net.onnx", "x.npy"
    printed = run(*command, cwd=environment.folder, env=environment.variables)
    assert printed.split() == ["y", "float32[2]", "0.0", "3.0"]


def test_the_extra_for_mpi_brings_its_own_launcher(environment, repository):
    environment.install(f"{repository}[mpi]")
    program = (
        "import uop; world = uop.world();"
        "total = uop.arange(8).shard(world.devices(), axis=0).sum().item();"
        "world.rank or print(len(world.devices()), total)"
    )
    job = environment.python.with_name("mpiexec"), "-n", "2", environment.python, "-c", program
    assert run(*job, cwd=environment.folder, env=environment.variables, timeout=120) == "2 28\n"


def test_core_alone_has_the_ir_and_says_what_else_to_install(environment, wheels):
    environment.install(wheels["uop_core"])
    assert environment.run("-c", "import uop.ir; print(uop.ir.Ops.ADD.name, uop.devices())") == (
        "ADD []\n"
    )
    for statement, package in {
        "uop.asarray": "uop-frontend-tensor",
        "from uop import asarray": "uop-frontend-tensor",
        "import uop.nn.functional": "uop-frontend-tensor",
        "uop.kernel": "uop-frontend-kernel",
        "uop.options(device='cpu').__enter__()": "uop-backend-llvm",
        "uop.options(device='opencl').__enter__()": "uop-backend-opencl",
        "uop.options(device='cuda').__enter__()": "uop-backend-cuda",
        "uop.options(scheduler='fuse').__enter__()": "uop-schedule",
    }.items():
        message = environment.error_of(statement)
        assert package in message and "pip install" in message, statement
