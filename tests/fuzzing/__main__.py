"""Compares random programs and kernels with NumPy and Python, and shrinks those that disagree."""

import argparse
import os
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The oracle's threads would spin beside other workers.

import uop
from fuzzing.cases import AGREED, KINDS, REFUSED, SKIPPED, random_case
from fuzzing.plants import PLANTS
from fuzzing.shrinking import shrink
from fuzzing.workers import Worker

FAILED = "failed"
VERDICTS = (AGREED, SKIPPED, REFUSED, FAILED)
_SHOWN_BY_VALUE = ("device", "scheduler", "math", "threads", "vector_bytes", "grid", "calls")


def parse_arguments():
    parser = argparse.ArgumentParser("nox -s fuzz --", description=__doc__)
    add = parser.add_argument
    add("--count", type=int, default=2000, help="how many cases (default: %(default)s)")
    add("--start", type=int, default=0, help="the first seed")
    add("--workers", type=int, default=1, help="how many processes")
    add("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="draw only from these")
    add("--attempts", type=int, default=400, help="edits to try in shrinking each failure")
    add("--guard-pages", choices=["after", "before"], help="put one beside each buffer")
    add("--planted", nargs="*", choices=PLANTS, help="look for these planted faults, or for all")
    return parser.parse_args()


def report(seed, case, outcome, worker, attempts):
    def fails(smaller):
        return worker.run(smaller).verdict == outcome.verdict

    # Each attempt at a hang costs the whole time limit.
    small = shrink(case, fails, 0 if outcome.verdict == "hang" else attempts)
    details = (outcome if small is case else worker.run(small)).details.strip()
    comment = "".join(f"# {line}\n" for line in details[-1500:].splitlines())
    print(f"\n# seed {seed}: {outcome.verdict}\n{comment}{small.as_python()}", flush=True)


def fuzz(cases, arguments):
    counts, lock = Counter(), threading.Lock()

    def take():
        with lock:
            return next(cases, None)

    def work(_):
        with Worker(guard_pages=arguments.guard_pages) as worker:
            for seed, case in iter(take, None):
                outcome = worker.run(case)
                if outcome.failed:
                    report(seed, case, outcome, worker, arguments.attempts)
                elif outcome.verdict == REFUSED:
                    print(f"# seed {seed}: refused: {outcome.details}", flush=True)
                with lock:
                    verdict = FAILED if outcome.failed else outcome.verdict
                    counts.update((row, verdict) for row in rows_of(case))

    with ThreadPoolExecutor(arguments.workers) as threads:
        try:
            list(threads.map(work, range(arguments.workers)))
        finally:
            with lock:
                cases.close()
            print_counts(counts)
    return counts["all", FAILED]


def rows_of(case):
    changes = {"device": case.setup.device, **case.setup.changes()}.items()
    settings = [f"{name}={value}" if name in _SHOWN_BY_VALUE else name for name, value in changes]
    settings = [setting for setting in settings if setting != "arguments"]
    return ["all", f"kind {case.kind}", *(f"with {setting}" for setting in settings)]


def print_counts(counts):
    print("\n" + " " * 28 + "".join(f"{verdict:>9}" for verdict in VERDICTS))
    for row in sorted({row for row, _ in counts}):
        print(f"{row:28}" + "".join(f"{counts[row, verdict]:9}" for verdict in VERDICTS))


def find_plant(name, cases, attempts):
    """Only a case that passes without the plant counts as finding it."""
    with Worker(name) as planted, Worker() as sound:
        for count, (seed, case) in enumerate(cases, 1):
            if (outcome := planted.run(case)).failed and sound.run(case).verdict == AGREED:
                if attempts:
                    report(seed, case, outcome, planted, attempts)
                print(f"{name}: {outcome.verdict} in case {count}, of kind {case.kind}", flush=True)
                return True
    print(f"{name}: NOT FOUND", flush=True)
    return False


def main():
    arguments, has_opencl = parse_arguments(), "opencl" in uop.devices()

    def cases():
        for seed in range(arguments.start, arguments.start + arguments.count):
            yield seed, random_case(seed, arguments.kinds, has_opencl)

    if arguments.planted is None:
        failures = fuzz(cases(), arguments)
    else:
        names = arguments.planted or list(PLANTS)
        with ThreadPoolExecutor(arguments.workers) as threads:
            found = sum(threads.map(lambda n: find_plant(n, cases(), arguments.attempts), names))
        print(f"found {found} of {len(names)} planted faults")
        failures = len(names) - found
    print(f"{sum(os.times()[:4]):.0f} seconds of CPU")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
