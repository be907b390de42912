"""Options: one frozen object, local to the thread or task, with defaults from the environment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Options:
    """Each option's default is read from `UOP_<NAME>`."""

    device: str | None = None
    """Where new tensors go. `None` is `cpu` if it is installed, else the first usable device."""
    math: Literal["default", "strict", "fast"] = "default"
    """Bound when an op is built. All the options below are bound when it is realized."""
    threads: int | None = None
    """`None` is every core that the process may use."""
    scheduler: str = "fuse"
    multi_output: bool = True
    optimize: bool = True
    """`False` skips every pass that is marked as an optimisation."""
    disabled_passes: tuple[str, ...] = ()
    decompose: bool = False
    """Decompose every op that can be, even where the device has it."""
    fast_division: bool = True
    target: str | None = None
    """Narrows the instruction set. Each backend names its own: `avx2` or `baseline` on `cpu`."""
    verify: bool = False
    debug: int = 0
    """1 prints launches, 2 also ranges and reasons for staging, 3 also source, 4 also each pass."""
    cache_dir: str | None = None
    """`None` is the user's cache folder, and `""` turns the disk cache off."""
