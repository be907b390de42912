"""Descriptions of machines, and the code for them, including machines that cannot run here."""

import os
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

from support.cpu_kernels import cpu, each, kernel, options_for, params, prepare, run
from uop import dtypes
from uop.errors import CompileError, DeviceError, OptionError
from uop.ir import AxisKind, Ops, UOp, loops
from uop.plugins.registry import get_device
from uop.settings import Options
from uop_codegen.linearize import linearize
from uop_llvm import host, jit
from uop_llvm.device import CpuDevice
from uop_llvm.pool import pool_source
from uop_llvm.render.kernel import render
from uop_llvm.target import Target, host_target, narrow

X86 = "x86_64-unknown-linux-gnu"
SSE2 = Target(X86, "x86-64")
AVX2 = Target(X86, "haswell", frozenset({"sse4.1", "avx", "avx2", "fma", "f16c"}))
AVX512 = Target(
    X86, "skylake-avx512", AVX2.features | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
)
ARM = Target("aarch64-unknown-linux-gnu", "generic")


def tile(lanes, steps):
    """The inner loop of a matrix product: 6 rows by 2 vectors, unrolled `steps` times."""
    a, b, out = params(*[np.zeros(1 << 16, np.float32)] * 3)
    vector = dtypes.float32.vec(lanes)

    def body(k, *totals):
        totals = list(totals)
        for step in range(steps):
            for cell in range(12):
                column, row = divmod(cell, 6)
                x = loops.load(a, k * (6 * steps) + (6 * step + row))
                y = loops.load(
                    b, k * (2 * steps * lanes) + (2 * step + column) * lanes, lanes=lanes
                )
                x = UOp(Ops.BROADCAST, vector, (x,))
                totals[cell] = x.apply(Ops.MULADD, x, y, totals[cell])
        return totals

    for cell, total in enumerate(each(256, [UOp.const(0, vector)] * 12, body)):
        out = loops.store(out, cell * lanes, total)
    return kernel(3, out)


def code_for(graph, target):
    return jit.emit_assembly(render(linearize(graph), target), target)


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize(("target", "register"), [(AVX2, "%ymm"), (AVX512, "%zmm")])
def test_a_tile_stays_in_full_width_registers(target, register, steps):
    text = code_for(tile(target.vector_bytes // 4, steps), target)
    assert len(re.findall(rf"vfmadd\w+\s.*{register}", text)) == 12 * steps
    assert "(%rsp)" not in text and "vzeroupper" in text


def test_a_polynomial_over_four_vectors_reads_its_terms_in_place():
    x = np.linspace(-1, 1, 32, dtype=np.float32)
    out, terms = np.zeros_like(x), [1 / n for n in range(2, 22)]
    source, result = params(x, out)
    total = value = loops.load(source, 0, lanes=32)
    for term in terms:
        total = value.apply(Ops.MULADD, value, total, term)
    graph = kernel(2, loops.store(result, 0, total))
    assert len(re.findall(r"vfmadd\w+\s.*%rip", code_for(graph, AVX2))) >= 4 * len(terms[1:])
    run(graph, [x, out])
    np.testing.assert_allclose(out, np.polyval([1, 0, *terms], x), atol=1e-5)


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_a_core_whose_gather_is_slow_loads_lane_by_lane(monkeypatch, index):
    table, out = np.arange(100, dtype=np.float32) / 2, np.zeros(16, np.float32)
    positions = (np.arange(16) * 37 % 100).astype(index)
    source, places, result = params(table, positions, out)
    at = loops.load(places, 0, lanes=16)
    at = at.cast(dtypes.index) if index is np.int64 else at
    graph = kernel(3, loops.store(result, 0, loops.load(source, at)))
    assert "gather" in code_for(graph, AVX512)
    assert "gather" not in code_for(graph, Target(X86, "znver4", AVX512.features))
    monkeypatch.setattr(Target, "gathers_slowly", True)
    run(graph, [table, positions, out])
    np.testing.assert_array_equal(out, table[positions])


def test_saturating_conversion_is_done_a_vector_at_a_time():
    source, out = params(np.zeros(8, np.float32), np.zeros(8, np.int32))
    converted = loops.load(source, 0, lanes=8).cast(dtypes.int32)
    text = code_for(kernel(2, loops.store(out, 0, converted)), AVX2)
    assert text.count("vcvtt") == 1


@pytest.mark.parametrize("target", [SSE2, AVX2, AVX512, ARM], ids=lambda target: target.cpu)
def test_code_for_any_machine_calls_only_the_pool(target):
    """LLVM's runtime library is not there to link with."""
    versions = params(*[np.zeros(64, x) for x in (np.float32, np.uint64, np.float16)])

    def body(i, floats, integers, halves):
        x, n = loops.load(floats, i * 4, lanes=4), loops.load(integers, i * 4, lanes=4)
        n = n.apply(Ops.MULHI, n, x.cast(dtypes.uint64)) // n
        y = x.maximum(n.cast(dtypes.float32))
        for op in (Ops.FLOOR, Ops.CEIL, Ops.TRUNC, Ops.ROUND, Ops.SQRT):
            y = y.apply(op, y) + x if target.description.supports(op, y.dtype) else y
        floats = loops.store(floats, i * 4, y.apply(Ops.MULADD, y, y, x), x < y)
        return floats, integers, loops.atomic(halves, i, UOp.const(1, dtypes.float16))[0]

    text = code_for(kernel(3, *each(16, versions, body, AxisKind.PARALLEL)), target)
    assert set(re.findall(r"\t(?:callq|bl)\t([\w.]+)", text)) == {"uop.parallel"}
    assert jit.emit_object(pool_source(target), target, optimize=False).startswith(b"\x7fELF")


def test_three_lanes_are_narrowed_from_64_bits_to_bytes_on_aarch64():
    source, out = params(np.zeros(3, np.int64), np.zeros(3, np.int8))
    narrowed = loops.load(source, 0, lanes=3).cast(dtypes.int8)
    assert re.search(r"\tst\w+\t", code_for(kernel(2, loops.store(out, 0, narrowed)), ARM))


def test_descriptions_follow_the_features():
    described = [target.description for target in (SSE2, AVX2, AVX512, ARM)]
    assert [x.vector_bytes for x in described] == [16, 32, 64, 16]
    assert [x.vector_registers for x in described] == [16, 16, 32, 32]
    for op, dtype in ((Ops.MULADD, "float32"), (Ops.FLOOR, "float64"), (Ops.CAST, "float16")):
        supported = [x.supports(op, dtypes.BY_NAME[dtype]) for x in described]
        assert supported == [False, True, True, True]
    assert not any(x.supports(Ops.CAST, dtypes.bfloat16) for x in described)
    assert len({x.target for x in described}) == 4


def test_a_machine_whose_features_are_unknown_gets_the_baseline(monkeypatch):
    def refuse():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(llvm, "get_host_cpu_features", refuse)
    target = host_target.__wrapped__()
    assert target.cpu in ("x86-64", "generic") and target.vector_bytes == 16


@pytest.mark.skipif(not host_target().is_x86, reason="names x86 registers")
@pytest.mark.parametrize(("name", "registers"), [("avx2", {"x", "y"}), ("baseline", {"x"})])
def test_the_option_narrows_the_code(name, registers):
    options = options_for(name)
    source = cpu().compile(tile(16, 1), options).source
    text = jit.emit_assembly(source, narrow(host_target(), options.target))
    assert max(registers) in set(re.findall(r"%([xyz])mm", text)) <= registers


def test_bad_targets_devices_and_sources_are_refused():
    with pytest.raises(OptionError, match=r"'sse9'.*'avx2', 'baseline'"):
        cpu().describe(Options(target="sse9"))
    with pytest.raises(OptionError, match=r"lacks avx, avx2"):
        narrow(ARM, "avx2")
    with pytest.raises(DeviceError, match="cpu:999"):
        CpuDevice(999)
    with pytest.raises(CompileError, match="refused"):
        jit.emit_assembly("not LLVM", host_target())


def test_the_plugin_registers_cpu_without_loading_llvm():
    assert isinstance(get_device("cpu"), CpuDevice)
    script = "import sys, uop_llvm.plugin; sys.exit('llvmlite' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_code_is_freed_with_its_last_batch():
    def is_executable(address):
        maps = re.findall(r"^(\w+)-(\w+) ..x", Path("/proc/self/maps").read_text(), re.MULTILINE)
        return any(int(start, 16) <= address < int(end, 16) for start, end in maps)

    batch = prepare(tile(4, 1))
    address = batch.programs[0].kernel
    assert is_executable(address)
    del batch
    assert not is_executable(address)


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("", {}, 16),
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 16),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "nonsense 0 0"}, 16),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_cores_are_limited_by_affinity_and_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    write_files(tmp_path / "sys/fs/cgroup", files)
    assert host.usable_cores(write_files(tmp_path, {"proc/self/cgroup": membership})) == cores


def test_memory_is_limited_by_the_control_group(tmp_path):
    files = {"proc/self/cgroup": "0::/a", "sys/fs/cgroup/a/memory.max": "1000000"}
    files |= {"sys/fs/cgroup/memory.max": "max", "proc/meminfo": "SwapTotal:   2 kB"}
    assert host.memory_capacity(write_files(tmp_path, files)) == 1_002_048


def test_caches_come_from_the_system_or_have_a_fallback(tmp_path):
    assert host.cache_sizes(tmp_path) == (32 << 10, 512 << 10, 8 << 20)
    caches = [("1", "48K", "Data"), ("1", "64K", "Instruction"), ("2", "2048K", "Unified")]
    for number, cache in enumerate(caches):
        folder = tmp_path / f"sys/devices/system/cpu/cpu0/cache/index{number}"
        write_files(folder, dict(zip(("level", "size", "type"), cache, strict=True)))
    assert host.cache_sizes(tmp_path) == (48 << 10, 2 << 20)
