"""Processes that are forked or spawned, and that race on one disk cache."""

import json

import pytest

from support.processes import run_script

WORKERS = """
import json, multiprocessing, sys
import numpy as np
import uop

@uop.kernel
def total(x):
    result = 0
    for i in uop.parallel(x.shape[0]):
        result += x[i]
    return result

@uop.jit
def square(x):
    return x * x

def work(x):
    x += 1
    return square(x) ^ 1, int(total(np.arange(200_000)))

if __name__ == "__main__":
    x = uop.arange(3).realize()
    for _ in range(3):
        square(x), total(np.arange(200_000))
    with multiprocessing.get_context(METHOD).Pool(1) as pool:
        answers = pool.map(work, [x, x * 2], chunksize=1)
    print(json.dumps([x.tolist(), *([y.tolist(), n] for y, n in answers)]))
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_take_and_return_tensors_and_run_what_the_parent_compiled(tmp_path, method):
    quiet = {"PYTHONWARNINGS": "ignore::DeprecationWarning", "UOP_THREADS": "2"}
    ended = run_script(tmp_path, f"METHOD = {method!r}", WORKERS, **quiet)
    assert (ended.returncode, ended.stderr) == (0, "")
    total = sum(range(200_000))
    assert json.loads(ended.stdout) == [[0, 1, 2], [[0, 5, 8], total], [[0, 8, 24], total]]


RACERS = """
import multiprocessing, os, shutil, time
import uop
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.lookup import programs
from uop.runtime.planning import kernels

def compute():
    '''As a new process would, but for its imports. Gives the number of compiles.'''
    programs._families, kernels._binaries = MemoryCache(8), MemoryCache(8)
    with uop.profile() as p:
        assert (uop.asarray([1, 2]) * 3).tolist() == [3, 6]
        assert (uop.asarray([1, 2]) - 3).tolist() == [-2, -1]
    return len(p.compiles)

def race():
    start.wait()
    for _ in range(10):
        compute()

with uop.options(cache_dir=""):
    compute()
context = multiprocessing.get_context("fork")
start = context.Barrier(3)
racers = [context.Process(target=race) for _ in range(3)]
for racer in racers:
    racer.start()
while any(racer.is_alive() for racer in racers):
    time.sleep(0.02)
    shutil.rmtree(os.environ["UOP_CACHE_DIR"], ignore_errors=True)
compute()
print(*(racer.exitcode for racer in racers), compute())
"""


def test_processes_race_to_fill_a_cache_that_another_keeps_deleting(tmp_path):
    changes = {"UOP_CACHE_DIR": str(tmp_path / "cache"), "PYTHONWARNINGS": "ignore"}
    ended = run_script(tmp_path, RACERS, **changes)
    assert (ended.stdout, ended.stderr) == ("0 0 0 0\n", "")


REWRITERS = """
import multiprocessing, sys
from uop.runtime.caches import disk_cache

disk_cache.MAX_BYTES = 1 << 24
cache = disk_cache.open_cache(sys.path[0])

def rewrite(number):
    for _ in range(60):
        cache.store("key", number, [bytes([number]) * 100_000 * number])
        value, blobs = cache.load("key")
        assert blobs == [bytes([value]) * 100_000 * value]

with multiprocessing.get_context("fork").Pool(3) as pool:
    pool.map(rewrite, [1, 2, 3], chunksize=1)
print(*(path.name for path in cache.folder.iterdir()))
"""


def test_an_entry_that_others_rewrite_is_always_whole(tmp_path):
    ended = run_script(tmp_path, REWRITERS)
    assert (ended.stdout, ended.stderr) == ("key\n", "")
