"""What the operating system says of this machine: cores, caches and memory.

Any file that is missing or malformed is passed over, so every answer has a fallback.
"""

from __future__ import annotations

import math
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")
_TYPICAL_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}


def usable_cores(root: Path = _ROOT) -> int:
    """The cores that this process may run on, and has the quota to keep busy."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for group in _control_groups(root, "cpu"):
        limit = _numbers(group / "cpu.max") or (
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        )
        if len(limit) == 2 and min(limit) > 0:
            quota, period = limit
            cores = min(cores, math.ceil(quota / period))
    return cores


def cache_sizes(root: Path = _ROOT) -> tuple[int, ...]:
    """Bytes in each level of data cache, nearest first. There are at least two levels."""
    sizes = {}
    for cache in root.glob("sys/devices/system/cpu/cpu0/cache/index*"):
        level, kibibytes = _numbers(cache / "level"), _numbers(cache / "size")
        if level and kibibytes[:1] > [0] and _text(cache / "type").strip() != "Instruction":
            sizes[level[0]] = kibibytes[0] << 10
    if not {1, 2} <= sizes.keys():
        sizes = _TYPICAL_CACHES | sizes
    return tuple(sizes[level] for level in sorted(sizes))


def memory_capacity(root: Path = _ROOT) -> int:
    """The most bytes that this process could ever fill, whatever the system would promise."""
    capacity = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    for group in _control_groups(root, "memory"):
        limits = _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
        capacity = min([capacity, *[limit for limit in limits if limit > 0]])
    swap = re.search(r"SwapTotal:\s*(\d{1,20})", _text(root / "proc/meminfo"))
    return capacity + (int(swap[1]) << 10 if swap else 0)


def memory_in_use(root: Path = _ROOT) -> int:
    """The resident bytes of this process that no file backs."""
    pages = _numbers(root / "proc/self/statm")
    return max(pages[1] - pages[2], 0) * mmap.PAGESIZE if len(pages) > 2 else 0


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits all apply."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            path = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (path, *path.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d{1,20}", _text(path))]
