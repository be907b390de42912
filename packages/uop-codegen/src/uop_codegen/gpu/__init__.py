"""What GPUs share: schedules, the mapping of users' loops, phases, and the host's part of them."""

from uop_codegen.gpu.host.device import GridDevice, GridQueue, Program, batch_launches
from uop_codegen.gpu.host.launches import Launch
from uop_codegen.gpu.host.layout import Layout, pack, unpack
from uop_codegen.gpu.phases import Phases, cut_phases, threads_of

__all__ = [
    "GridDevice",
    "GridQueue",
    "Launch",
    "Layout",
    "Phases",
    "Program",
    "batch_launches",
    "cut_phases",
    "pack",
    "threads_of",
    "unpack",
]
