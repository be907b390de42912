"""The real backend on an emulated machine, each run in a process of its own. See `emulator`."""

import shutil
import subprocess
import sys

import pytest

from support.cuda_machines import FOLDER, run_emulated
from support.manuals import CHECKOUT

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or shutil.which("g++") is None,
    reason="the emulator needs Linux and g++",
)
PYTEST = ("-m", "pytest", "-q", "--tb=short", "-p", "emulator.plugin", "-p", "no:cacheprovider")
SAMPLE = ("atomics", "kernel_faults")

SCRIPT = """
import os, sys, threading
from emulator.startup import MACHINE
import uop

def work():
    global x
    with uop.options(device="cuda", verify=False, cache_dir=sys.argv[1]), uop.profile() as profile:
        x = uop.asarray([1.0, 2.0]) * 3
        print(x.tolist(), "after", len(profile.compiles), "compiles")

(thread := threading.Thread(target=work)).start()
thread.join()
sys.exit(len(MACHINE.violations))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return tmp_path_factory.mktemp("emulator")


def conformance(built, *modules):
    packages = [f"uop_conformance.test_{name}" for name in modules] or ["uop_conformance"]
    return run_emulated(built, *PYTEST, "--device=cuda", "--also-for=80", "--pyargs", *packages)


def test_the_runtime_sharing_and_tensor_cores(built):
    run_emulated(built, *PYTEST, *sorted(FOLDER.glob("on_device/check_*.py")))


def test_a_sample_of_conformance_passes_and_compiles_for_sm_80_too(built):
    assert "cuda: passed" in conformance(built, *SAMPLE)


@pytest.mark.slow
def test_all_of_conformance_passes_and_compiles_for_sm_80_too(built):
    assert "cuda: passed" in conformance(built)


def test_a_process_ends_cleanly_and_the_next_finds_its_cubin(built, tmp_path):
    """The device is opened by a thread that has ended by the time its memory is released."""
    outputs = [run_emulated(built, "-c", SCRIPT, tmp_path) for _ in range(2)]
    assert outputs == [f"[3.0, 6.0] after {count} compiles\n" for count in (1, 0)]


@pytest.mark.slow
def test_the_benchmarks_give_pytorchs_results_at_tiny_sizes(built):
    code = (
        "import sys, torch, uop; from emulator.startup import MACHINE\n"
        "sys.path.append('benchmarks'); from on_cuda import TINY, Bench\n"
        "bench = Bench('cuda', TINY); bench.peer = torch.device('cpu')\n"
        "with uop.options(device='cuda'): print(*bench.rows(), MACHINE.violations)"
    )
    assert "GPT-2" in (output := run_emulated(built, "-c", code)) and output.endswith("[]\n")


@pytest.mark.slow
@pytest.mark.parametrize(("device", "status"), [("cpu", 0), ("cuda:99", 1)])
def test_the_command_for_a_real_gpu_writes_its_results(tmp_path, device, status):
    command = [sys.executable, CHECKOUT / "scripts" / "check_gpu.py", tmp_path, "--tiny"]
    assert subprocess.call([*command, "--device", device]) == status
    files = {path.name: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}
    assert f"{device}: {'not run' if status else 'passed'}" in files["conformance.txt"]
    assert ("GPT-2" in files["benchmarks.md"]) == ("FAILED" not in files["summary.txt"]) != status
