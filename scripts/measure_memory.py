"""Checks that resident memory stays flat over many calls, and over many distinct kernels.

Each loop runs in a process of its own. Growth is measured over its second half, by when the caches
have filled.
"""

import argparse
import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import uop
from uop_llvm.host import memory_in_use

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import workloads

MIB = 1 << 20
MOST_GROWTH = MIB
MOST_FOR_A_KERNEL = 2048
"""LLVM keeps a record of each library that it has linked, though it frees the code."""


def resident(name: str, trips: int) -> list[int]:
    """Bytes after the first trip, after half of them and after all."""
    found = []
    with uop.options(cache_dir="", threads=1):
        body = getattr(workloads, name)()
        for trip in range(trips):
            body(trip)
            if trip in (0, trips // 2, trips - 1):
                gc.collect()
                found.append(memory_in_use())
    return found


def main() -> int:
    names = [loop.__name__ for loop in (*workloads.REPEATED, workloads.distinct_kernels)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--kernels", type=int, default=5_000)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments, failures = parser.parse_args(), 0
    print(f"{'MiB':<20}{'trips':>8}{'first':>8}{'half':>8}{'all':>8}")
    for name in arguments.only:
        compiles = name == workloads.distinct_kernels.__name__
        trips = arguments.kernels if compiles else arguments.calls
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            sizes = process.submit(resident, name, trips).result()
        grows = sizes[2] - sizes[1] > MOST_GROWTH + compiles * MOST_FOR_A_KERNEL * trips // 2
        failures += grows
        figures = "".join(f"{size / MIB:8.1f}" for size in sizes)
        print(f"{name:<20}{trips:>8}{figures}{'  grows' * grows}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
