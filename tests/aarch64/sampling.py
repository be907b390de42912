"""A pytest plugin that runs a share of the tests, since emulation is too slow for them all."""

from collections import Counter


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run each file's every Nth")
    parser.addoption("--first", type=int, default=0, metavar="K", help="starting with its Kth")


def pytest_collection_modifyitems(config, items):
    every, first = config.getoption("every"), config.getoption("first")
    seen, kept, dropped = Counter(), [], []
    for item in items:
        (kept if seen[item.path] % every == first else dropped).append(item)
        seen[item.path] += 1
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept
