"""Puts an inaccessible page beside each buffer of `cpu`, so that a stray access kills the process.

As a pytest plugin: `pytest -p support.guard_pages --guard-pages after`, or `before`.

It guards all that the device allocates, each temporary of a plan, each `ALLOC` of a kernel, and the
NumPy arrays that a kernel is called on. Memory that a tensor shares with another library is not.
"""

import ctypes
import itertools
import mmap

import numpy as np

from uop import dtypes
from uop.ir import Ops, UOp
from uop.runtime.caches.disk_cache import DiskCache
from uop.runtime.running.plan import Allocate
from uop_llvm import device
from uop_llvm.allocator import Allocator
from uop_llvm.memory import HostMemory
from uop_llvm.queue import CpuQueue
from uop_llvm.render import kernel, scratch
from uop_llvm.render.elementwise import compute
from uop_schedule import schedulers

SIDES = ("after", "before")
PAGE = mmap.PAGESIZE
_NO_ACCESS, _READ_WRITE = 0, mmap.PROT_READ | mmap.PROT_WRITE
_LARGEST = 1 << 30
"""Larger requests go to the real allocator, which knows when to refuse."""

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def pytest_addoption(parser):
    parser.addoption("--guard-pages", choices=SIDES, default="after", help="the side to guard")


def pytest_configure(config):
    install(config.getoption("guard_pages"))


def guarded(nbytes, side):
    """Bytes that end, or start, where accessible memory does."""
    room = _in_pages(nbytes)
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE, flags=mmap.MAP_PRIVATE), np.uint8)
    for guard in (0, PAGE + room):
        if _mprotect(pages.ctypes.data + guard, PAGE, _NO_ACCESS):
            raise MemoryError("the process has too many mappings for another guard page")
    start = PAGE + (room - nbytes if side == "after" else 0)
    return pages[start : start + nbytes]


def install(side):
    """For the rest of the process. Its kernels suit no other process, so none goes to disk."""
    DiskCache.load = DiskCache.store = lambda *_: None
    _guard_buffers(side)
    _separate_temporaries()
    _guard_allocs(side)
    _guard_arrays(side)


def _in_pages(nbytes):
    return (nbytes + (PAGE - 1)) // PAGE * PAGE


def _guard_buffers(side):
    unguarded = Allocator.allocate

    def allocate(self, nbytes):
        if not 0 <= nbytes <= _LARGEST:
            return unguarded(self, nbytes)
        array = guarded(nbytes, side)
        array[:] = 0xFF  # As a float, NaN: what is read before it is written shows in the result.
        return HostMemory(array.ctypes.data, nbytes, array)

    Allocator.allocate = allocate


def _separate_temporaries():
    """None shares an arena, nor takes over the slot of a larger one."""
    make_step, plan_memory = Allocate.__init__, schedulers.plan_memory

    def make_step_without_arena(self, owner, kept, temporary):
        if isinstance(owner, device.CpuDevice):
            kept, temporary = {**kept, **temporary}, {}
        make_step(self, owner, kept, temporary)

    def plan_without_reuse(launches, homes, outputs, first):
        results = [value for step in itertools.chain(*launches) for value in step.results]
        return plan_memory(launches, homes, [*outputs, *results], first)

    Allocate.__init__, schedulers.plan_memory = make_step_without_arena, plan_without_reuse


def _guard_allocs(side):
    """Each has whole pages of scratch and one more, and the kernel protects that one itself."""
    render, special = device.render, kernel._Renderer._special

    def lay_out(self, code, variables):
        offsets, totals = {}, []
        for allocations in (self.shared, self.private):
            total = "0"
            for node in allocations:
                offsets[node] = total
                room = compute(code, _in_pages(_bytes_of(node, node.src[0])) + PAGE, variables)
                total = code.binary("add", dtypes.index, total, room)
            totals.append(total)
        return scratch.Layout(offsets, *totals)

    def allocate_or_special(self, node):
        start, code = special(self, node), self.code
        if node.op is not Ops.ALLOC:
            return start
        size = UOp.variable("size", dtype=dtypes.index)
        known = {size: self._operands(node.src[:1])[0]}
        nbytes = _bytes_of(node, size)
        room, zero, page = _in_pages(nbytes), UOp.const(0), UOp.const(PAGE)
        usable, guard, first = (
            (zero, room, room - nbytes) if side == "after" else (page, zero, page)
        )

        def at(offset):
            return code.let(f"getelementptr i8, ptr {start}, i64 {compute(code, offset, known)}")

        # An earlier kernel may have left a guard anywhere in the scratch.
        for offset, length, access in ((usable, room, _READ_WRITE), (guard, page, _NO_ACCESS)):
            arguments = f"ptr {at(offset)}, i64 {compute(code, length, known)}, i32 {access}"
            code.let(f"call i32 @mprotect({arguments})")
        return at(first)

    scratch._STACK_BYTES, scratch.Allocations.lay_out = 0, lay_out
    kernel._Renderer._special = allocate_or_special
    device.render = lambda *given: render(*given) + "\ndeclare i32 @mprotect(ptr, i64, i32)\n"


def _bytes_of(allocation, count):
    return count.maximum(0).minimum(scratch._ABSURD) * allocation.dtype.itemsize


def _guard_arrays(side):
    """A kernel runs on guarded copies. Arrays that overlap share one, so they still do."""
    unguarded = CpuQueue.host_function

    def host_function(*arguments):
        function = unguarded(*arguments)

        def call(addresses, nbytes, *rest):
            moved, copies = list(addresses), []
            for start, end in _merged(zip(addresses, nbytes, strict=True)):
                original = np.asarray(HostMemory(start, end - start, None))
                copy = guarded(end - start, side)
                copy[:] = original
                copies.append((original, original.copy(), copy))
                for place, address in enumerate(addresses):
                    if start <= address < end:
                        moved[place] = copy.ctypes.data + address - start
            function(moved, nbytes, *rest)
            for original, before, copy in copies:  # Other threads may be writing the other bytes.
                np.copyto(original, copy, where=copy != before)

        return call

    CpuQueue.host_function = host_function


def _merged(spans):
    merged = []
    for start, nbytes in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], start + nbytes)
        elif nbytes:
            merged.append([start, start + nbytes])
    return merged
