"""The memory and disk caches, and what a user can see of compiling."""

import dataclasses
import errno
import json
import os
import resource
import subprocess
import sys

import numpy as np
import pytest

from support.storages import stored, total
from uop import dtypes
from uop.errors import DTypeError, VerifyError
from uop.ir import Ops, Stage, UOp
from uop.plugins import Pass, hookimpl, registry
from uop.runtime.caches import disk_cache
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.lookup import programs
from uop.runtime.planning import kernels
from uop.runtime.profile import profile
from uop.runtime.storage import Storage
from uop.settings import options

PROGRAM = """
import json, sys
import numpy as np
from uop.ir import Ops, Transfer, UOp, tensors
from uop.runtime.profile import profile
from uop.runtime.storage import Storage

with profile() as p:
    sums = []
    for size in range(2, 8):
        x = Storage.from_array(np.arange(size, dtype=np.float32), "interp").version
        moved = UOp(Ops.COPY, x.dtype, (x,), Transfer("interp", "cpu"))
        sums.append(Storage(tensors.reduce(moved * 0.5, Ops.ADD, [0]), "cpu").to_array().item())
print(json.dumps([sums, len(p.compiles) > 0, "uop_schedule.fusion" in sys.modules]))
"""


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Realizes one graph as a new process would, and counts its compiles."""

    def count(**changes):
        monkeypatch.setattr(programs, "_families", MemoryCache(8))
        monkeypatch.setattr(kernels, "_binaries", MemoryCache(8))
        with options(**{"cache_dir": tmp_path, "verify": False, **changes}), profile() as p:
            assert Storage(stored([1, 2], "cpu").version * 3.0, "cpu").to_array().tolist() == [3, 6]
        return len(p.compiles)

    return count


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_another_process_neither_schedules_nor_compiles(tmp_path):
    def run(seed):
        changes = {"UOP_CACHE_DIR": str(tmp_path), "UOP_VERIFY": "0", "PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", PROGRAM]
        return json.loads(subprocess.check_output(command, env=os.environ | changes))

    sums = [size * (size - 1) / 4 for size in range(2, 8)]
    assert run("1") == [sums, True, True]
    assert run("2") == [sums, False, False]


def test_a_warm_process_gives_llvm_nothing_to_compile_unless_its_entries_are_damaged(tmp_path):
    program = (
        "import uop; from uop_llvm import jit\n"
        "module, count = jit._module, []\n"
        "jit._module = lambda *given: count.append(1) or module(*given)\n"
        "print((uop.asarray([1, 2]) * 3).tolist(), len(count))"
    )
    changes = {"UOP_CACHE_DIR": str(tmp_path), "UOP_VERIFY": "0"}
    command = [sys.executable, "-c", program]
    outputs = [subprocess.check_output(command, env=os.environ | changes) for _ in range(2)]
    for path in entries(tmp_path):
        path.write_bytes(path.read_bytes()[:-64] + bytes(range(64)))
    outputs.append(subprocess.check_output(command, env=os.environ | changes))
    assert outputs == [b"[3, 6] 2\n", b"[3, 6] 0\n", b"[3, 6] 2\n"]


def test_keys_hold_the_options_that_affect_code(compiles):
    assert [compiles(), compiles(threads=1, math="fast"), compiles(optimize=False)] == [1, 0, 1]


@pytest.mark.parametrize("changes", [{"verify": True}, {"debug": 1}, {"cache_dir": ""}])
def test_a_disk_hit_does_not_hide_work_that_was_asked_for(compiles, changes):
    assert [compiles(), compiles(**changes), compiles(**changes)] == [1, 1, 1]


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut_short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "altered": lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\xee"),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "a_pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "a_dangling_link": lambda path: (path.unlink(), path.symlink_to("nothing")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_costs_one_compile(compiles, tmp_path, damage):
    compiles()
    for path in entries(tmp_path):
        DAMAGE[damage](path)
    assert [compiles(), compiles()] == [1, 0]


def test_an_entry_under_anothers_name_is_not_used(tmp_path):
    cache = disk_cache.open_cache(str(tmp_path))
    cache.store("first", 1, [b"code"])
    (cache.folder / "first").rename(cache.folder / "second")
    assert cache.load("second") is None


def test_a_disk_that_fills_up_in_a_write_costs_only_compiles(compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would keep half a file.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        counts = [compiles(), compiles()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (counts, entries(tmp_path)) == ([1, 1], [])
    assert [compiles(), compiles()] == [1, 0]


def test_a_read_only_cache_still_serves_what_it_has(compiles, monkeypatch):
    """No permission stops root, so the calls that write fail as on a read-only mount."""

    def refuse(*arguments, **keywords):
        raise OSError(errno.EROFS, "Read-only file system")

    compiles()
    for name in ("open", "mkdir", "utime", "replace", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    counts = [compiles(), compiles(optimize=False), compiles(optimize=False)]
    monkeypatch.undo()
    assert counts == [0, 1, 1]


def test_a_folder_that_cannot_be_made_costs_only_compiles(compiles, tmp_path):
    (tmp_path / "file").touch()
    assert [compiles(cache_dir=tmp_path / "file") for _ in range(2)] == [1, 1]


def test_the_cache_is_private(compiles, tmp_path):
    compiles()
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
    entries(tmp_path)[0].parent.chmod(0o777)
    assert compiles() == 1


def test_the_disk_cache_is_bounded_and_leaves_other_files_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 20_000)
    (tmp_path / "notes").write_text("mine")
    cache = disk_cache.open_cache(str(tmp_path))
    for number in range(100):
        cache.store(f"key{number}", number, [b"\n" * 1000, b"end"])
        assert sum(path.stat().st_size for path in entries(tmp_path)) <= 20_000
    assert cache.load("key99") == (99, [b"\n" * 1000, b"end"])
    assert (tmp_path / "notes").read_text() == "mine"


def test_the_memory_cache_forgets_what_was_used_least_recently():
    cache = MemoryCache(2)
    cache.add("a", 1), cache.add("b", 2), cache.get("a"), cache.add("c", 3)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


def test_profiles_nest_and_state_costs():
    x = stored(np.ones(100), "cpu").version
    with profile() as outer:
        Storage(total(x), "cpu").to_array()
        with profile() as inner:
            Storage(x + x, "cpu").to_array()
    (launch,) = inner.launches
    assert (launch.flops, launch.bytes, launch.device) == (100, 800, "cpu")
    assert launch.name in launch.source
    assert outer.launches[-1] is launch is not outer.launches[0]


def test_each_debug_level_prints_more(compiles, capsys):
    for level, expected in enumerate([[], ["launch"], ["launch"], ["launch", "compiled"]]):
        compiles(debug=level)
        text = capsys.readouterr().err
        assert [word for word in ("launch", "compiled", "after ") if word in text] == expected
    compiles(debug=4)
    assert "after build_loops" in capsys.readouterr().err


def test_verify_names_the_pass_that_broke_the_graph():
    def spoil(graph, context):
        return UOp.sink(UOp(Ops.ADD, dtypes.int8, graph.src * 2))

    class Plugin:
        @hookimpl
        def uop_passes(self):
            return [Pass("spoil", Stage.TENSOR, spoil)]

    with registry.plugged(Plugin()), pytest.raises(VerifyError, match="'spoil'"):
        Storage(stored([1], "interp").version + 1.0, "interp").to_array()


def test_a_dtype_that_the_device_lacks_is_refused(monkeypatch):
    kind = type(registry.get_device("interp"))
    describe = kind.describe

    def narrower(self, options):
        whole = describe(self, options)
        return dataclasses.replace(whole, dtypes=whole.dtypes - {dtypes.float64})

    monkeypatch.setattr(kind, "describe", narrower)
    monkeypatch.setattr(programs, "_families", MemoryCache(8))
    with pytest.raises(DTypeError, match="'interp' has no float64"):
        stored([1], "interp", np.float64)
    with pytest.raises(DTypeError, match="'interp' has no float64"):
        Storage(stored([1], "interp").version.cast(dtypes.float64), "interp").to_array()
