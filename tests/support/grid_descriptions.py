"""Gives a device a made-up grid. Any loop may run in order, so every device can run the result."""

import contextlib
import dataclasses
from unittest import mock

import uop
from uop import dtypes
from uop.ir import AxisKind, MatrixShape, Ops, Space, Stage, loops
from uop.plugins import hookimpl
from uop.plugins.registry import get_device, plugged
from uop.runtime.description import Grid

ATOMICS = frozenset({(Ops.ADD, dtypes.float32), (Ops.ADD, dtypes.int32), (Ops.MAX, dtypes.int32)})
SMALL = {
    "grid": Grid(threads=16, groups=1 << 20, units=4, subgroup=4, atomics=ATOMICS),
    "vector_bytes": 16,
    "local_memory": 4 << 10,
    "matrix_instructions": tuple(
        (MatrixShape(4, 2, 4), dtype) for dtype in (dtypes.float16, dtypes.bfloat16, dtypes.float32)
    ),
}
"""So small that tensors of a few hundred elements take every path."""
LARGE = {
    "grid": Grid(threads=256, groups=1 << 20, units=20, subgroup=32, atomics=ATOMICS),
    "vector_bytes": 16,
    "local_memory": 48 << 10,
}
UNLIKE_A_CPU = {"shuffles": False, "prefetches": False, "repeats_writes": False}


class Recorder:
    """Keeps each kernel as it is once its loops are built, and checks that its last form fits."""

    def __init__(self, description):
        self.description, self.kernels = description, []

    @hookimpl
    def uop_after_pass(self, name, stage, graph):
        if name == "mark_scheduled":
            self.kernels.append(graph)
        elif name == "late_rewrites":
            grid = self.description.grid
            assert max(sizes_of(graph, AxisKind.THREAD), default=1) <= grid.threads
            assert (
                max(sizes_of(graph, AxisKind.SUBGROUP), default=1) * grid.subgroup <= grid.threads
            )

    def nodes(self, op):
        return [node for kernel in self.kernels for node in kernel.toposort() if node.op is op]

    def sizes(self, kind):
        return [size for kernel in self.kernels for size in sizes_of(kernel, kind)]

    def allocations(self, space, *, private):
        """Bytes in each allocation that is private to some loop, or else to none."""
        return [
            node.src[0].bounds.high * node.dtype.scalar.itemsize
            for node in self.nodes(Ops.ALLOC)
            if node.arg.space is space and bool(node.scopes) == private
        ]

    def local_bytes(self):
        return sum(self.allocations(Space.LOCAL, private=True))

    def scratch_bytes(self):
        return sum(self.allocations(Space.LOCAL, private=False))


def sizes_of(kernel, kind):
    ranges = [node for node in kernel.toposort() if node.op is Ops.RANGE]
    return [node.src[0].bounds.high for node in ranges if node.arg.kind is kind]


@contextlib.contextmanager
def on_grid(name, changes):
    """Makes `name` the default device, with its description changed. Gives a `Recorder`."""
    device = get_device(name)
    own = device.describe(uop.current_options())
    described = dataclasses.replace(own, accepts=Stage.LOOPS, **UNLIKE_A_CPU | changes)
    # A new target each time keeps the caches from hiding kernels from the recorder.
    described = dataclasses.replace(described, target=f"{own.target} {loops.fresh_id()}")
    with (
        mock.patch.object(device, "describe", return_value=described),
        plugged(recorder := Recorder(described)),
        uop.options(device=name, cache_dir=""),
    ):
        yield recorder
