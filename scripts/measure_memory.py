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
TRIPS = {
    **{loop.__name__: 100_000 for loop in workloads.REPEATED},
    "training": 10_000,  # Each step is dozens of calls.
    **{loop.__name__: 5_000 for loop in workloads.DISTINCT},
}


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loops", nargs="*", help=f"of {', '.join(TRIPS)}; by default, all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the trips of each")
    arguments, failures = parser.parse_args(), 0
    if unknown := set(arguments.loops) - TRIPS.keys():
        parser.error(f"there is no loop named {', '.join(sorted(unknown))}")
    print(f"{'MiB':<20}{'trips':>8}{'first':>8}{'half':>8}{'all':>8}")
    for name in arguments.loops or TRIPS:
        trips = max(round(TRIPS[name] * arguments.scale), 3)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            sizes = process.submit(resident, name, trips).result()
        grows = sizes[2] - sizes[1] > MOST_GROWTH
        failures += grows
        figures = "".join(f"{size / MIB:8.1f}" for size in sizes)
        print(f"{name:<20}{trips:>8}{figures}{'  grows' * grows}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
