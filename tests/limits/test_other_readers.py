"""Whatever else uop reads by itself gives a right result or a typed error when it is damaged."""

import contextlib
import io
import json
import os
import zipfile

import numpy as np
import pytest

import uop
from limits.mutations import WORDS, damaged_bytes, damaged_json, damaged_text, outcomes, rounds
from uop import dtypes
from uop.ir import UOp, load_pyrender, loops, pyrender, tensors
from uop.ir.printers import from_table, to_table
from uop.runtime.caches import disk_cache
from uop.runtime.caches.stored_plans import decode_plan, encode_plan
from uop.runtime.planning.planner import Planner
from uop.settings import Options
from uop_llvm import host
from uop_tools.array_files import read_npy, read_npz
from uop_tools.commands import CommandError


def graph():
    """It has nodes of every level, since the reader does not verify what it builds."""
    n, memory = UOp.variable("n", 1, 9), loops.param(0, dtypes.float32, 4)
    x = tensors.reshape(tensors.buffer(0, "cpu", dtypes.float32, 6), (2, 3))
    total = tensors.reduce(tensors.permute(x, (1, 0)) * -0.5, uop.ir.Ops.ADD, (0,))
    read = loops.load(memory, loops.new_range(n), lanes=4)
    return UOp.sink(tensors.pad(total, (1,), (n + 3,)), read, UOp.const(True, dtypes.bool_))


@rounds
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_damaged_source_of_a_graph_is_refused_or_prints_and_reads_again(rounds):
    text = pyrender(graph())

    def attempt(rng):
        node = load_pyrender(damaged_text(text, rng))
        assert load_pyrender(pyrender(node)) is node

    assert outcomes(400 * rounds, attempt, uop.FileFormatError) > 20


@rounds
def test_a_damaged_table_is_refused_or_is_written_and_read_again(rounds):
    table = to_table([graph()])

    def attempt(rng):
        nodes = from_table(damaged_json(table, rng))
        assert from_table(json.loads(json.dumps(to_table(nodes)))) == nodes

    assert outcomes(300 * rounds, attempt, uop.FileFormatError) > 20


@rounds
def test_a_stored_plan_with_any_damage_is_a_miss(tmp_path, rounds):
    cache, x = disk_cache.DiskCache(tmp_path), tensors.buffer(0, "cpu", dtypes.float32, 6)
    value, blobs = encode_plan(Planner(1, uop.current_options(), None, {}).plan([x * x], ["cpu"]))
    cache.store("key", value, blobs)
    assert encode_plan(decode_plan(*cache.load("key"))) == (value, blobs)
    whole = (tmp_path / "key").read_bytes()

    def attempt(rng):
        (tmp_path / "key").write_bytes(damaged := damaged_bytes(whole, rng))
        assert cache.load("key") is None or damaged == whole

    outcomes(200 * rounds, attempt, ())
    (tmp_path / "other").write_bytes(whole)
    assert cache.load("other") is None


def test_an_entry_that_is_huge_or_no_file_is_a_miss(tmp_path):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(2 * disk_cache.MAX_BYTES)

    def attempt(_):
        assert not any(map(disk_cache.DiskCache(tmp_path).load, ["folder", "pipe", "sparse"]))

    outcomes(1, attempt, ())


@pytest.mark.parametrize("name", Options.__dataclass_fields__)
def test_any_text_in_the_environment_is_an_option_or_an_option_error(name):
    for text in WORDS:
        with contextlib.suppress(uop.OptionError):
            value = getattr(Options.from_environment({f"UOP_{name.upper()}": text}), name)
            assert type(value) not in (int, float) or not text or float(value) == float(text)


SYSTEM_FILES = {
    "proc/self/cgroup": "0::/a/b\n4:cpu,cpuacct:/c\n5:memory:/c\n",
    "proc/self/statm": "900 500 100 1 0 300 0\n",
    "proc/meminfo": "MemTotal: 100 kB\nSwapTotal: 2048 kB\n",
    "sys/fs/cgroup/a/cpu.max": "150000 100000\n",
    "sys/fs/cgroup/a/b/memory.max": "1073741824\n",
    "sys/fs/cgroup/cpu/c/cpu.cfs_quota_us": "200000\n",
    "sys/fs/cgroup/cpu/c/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/c/memory.limit_in_bytes": "9223372036854771712\n",
    "sys/devices/system/cpu/cpu0/cache/index0/level": "1\n",
    "sys/devices/system/cpu/cpu0/cache/index0/size": "48K\n",
    "sys/devices/system/cpu/cpu0/cache/index1/level": "2\n",
    "sys/devices/system/cpu/cpu0/cache/index1/size": "1024K\n",
}


@rounds
def test_damaged_files_of_the_system_still_describe_a_machine(tmp_path, rounds):
    for name, text in SYSTEM_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def attempt(rng):
        name, text = rng.choice(list(SYSTEM_FILES.items()))
        (tmp_path / name).write_bytes(damaged_text(text, rng).encode())
        assert 1 <= host.usable_cores(tmp_path) <= os.cpu_count()
        assert min(sizes := host.cache_sizes(tmp_path)) > 0 and len(sizes) >= 2
        assert host.memory_capacity(tmp_path) > 0 and host.memory_in_use(tmp_path) >= 0
        (tmp_path / name).write_text(text)

    outcomes(200 * rounds, attempt, ())


@rounds
@pytest.mark.filterwarnings("ignore")
def test_damaged_arrays_are_refused_or_are_what_numpy_reads(tmp_path, rounds):
    array, single, archive = np.arange(6.0).reshape(2, 3), io.BytesIO(), io.BytesIO()
    np.save(single, array)
    whole, path = single.getvalue(), tmp_path / "arrays"
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr(zipfile.ZipInfo("x.npy"), whole, zipfile.ZIP_DEFLATED)

    def attempt(rng):
        if rng.random() < 0.5:
            path.write_bytes(damaged_bytes(archive.getvalue(), rng))
            assert all(np.array_equal(x, array) for x in read_npz(path).values())
            return
        header = damaged_text(whole[10:128].decode(), rng).encode()
        rewritten = whole[:8] + len(header).to_bytes(2, "little") + header + whole[128:]
        path.write_bytes(rng.choice([rewritten, damaged_bytes(whole, rng)]))
        np.testing.assert_array_equal(read_npy(path), np.load(path))

    assert outcomes(400 * rounds, attempt, (uop.FileFormatError, CommandError)) > 20
