"""From a tensor graph to a plan.

The graph is cut at each `COPY`, and at each scalar that the host must read, which counts as one.
A value's phase is the number of copies on the longest path to it, and each device is scheduled once
in each phase in which it has work. Outputs wait for their device's last phase, the only one in
which its inputs may be overwritten. A mesh counts as one device here.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.errors import DeviceError, DTypeError
from uop.ir import tensors
from uop.ir.args import Stage
from uop.ir.node import UOp, as_node
from uop.ir.ops import Ops
from uop.ir.rewrite import substitute
from uop.ir.spec import verify
from uop.ir.tensors import unshaped
from uop.plugins import registry
from uop.plugins.passes import PassContext
from uop.runtime.caches.disk_cache import DiskCache
from uop.runtime.description import Description
from uop.runtime.device import MESH_JOINER
from uop.runtime.planning.host_scalars import HOST, with_host_scalars
from uop.runtime.planning.kernels import kernels_for
from uop.runtime.planning.lowering import run_passes
from uop.runtime.running.plan import Allocate, Copy, Launch, Plan, Read, Run, Step
from uop.runtime.schedule import Request
from uop.settings import Options

Placed = tuple[UOp, str]
"""A value and a device. A value that reads no buffer may be wanted on several."""
NO_SLOT = -1
"""The slot of a flag that is known to pass."""


def require_dtypes(needed: Iterable[DType], device: str, description: Description) -> None:
    for dtype in needed:
        if dtype not in description.dtypes and dtype in dtypes.TENSOR_DTYPES:
            names = ", ".join(d.name for d in dtypes.TENSOR_DTYPES if d in description.dtypes)
            raise DTypeError(f"device {device!r} has no {dtype}. Cast to one of: {names}.")


class Planner:
    """Makes one plan, for a graph whose buffers are numbered from 0 up to `inputs`."""

    def __init__(
        self, inputs: int, options: Options, disk: DiskCache | None, variables: Mapping[str, Scalar]
    ) -> None:
        self._inputs, self._options, self._disk, self._variables = inputs, options, disk, variables
        self._free_slot = inputs
        self._steps: list[Step] = []
        self._slots: dict[Placed, int] = {}
        self._sizes: dict[str, dict[int, UOp]] = {}
        self._overwritten: set[int] = set()
        self._flags: set[Placed] = set()
        self._read_by_meshes: set[int] = set()  # Unsharded inputs, which are then never written.
        self._arrived: dict[UOp, UOp] = {}  # Each copy that is done, and the buffer that holds it.

    def plan(self, outputs: Sequence[UOp], devices: Sequence[str], flags: int = 0) -> Plan:
        """The last `flags` of the outputs are the flags of checks."""
        if _names_a_mesh(outputs, devices):
            from uop.runtime.meshes import mesh_plans  # noqa: PLC0415

            outputs = mesh_plans.with_copies_from_meshes(outputs, devices)
            self._read_by_meshes = mesh_plans.read_by_meshes(outputs, devices)
        outputs = with_host_scalars(outputs, devices)
        wanted = [(unshaped(node), device) for node, device in zip(outputs, devices, strict=True)]
        phases = _phases(outputs)
        tensors.require_countable(phases)
        copies = [node for node in phases if node.op is Ops.COPY]
        first_flag = len(wanted) - flags
        self._flags = set(wanted[first_flag:]) - {*wanted[:first_flag], *map(_source_of, copies)}
        last: dict[str, int] = {}
        for node, device in (*wanted, *map(_source_of, copies)):
            last[device] = max(last.get(device, 0), phases[node])
        for phase in range(max(last.values(), default=0) + 1):
            leaving = [copy for copy in copies if phases[copy] == phase + 1]
            # What is in memory already leaves first, before an update can overwrite it.
            for copy in leaving:
                if unshaped(copy.src[0]).op in (Ops.BUFFER, Ops.COPY):
                    self._add_copy(copy)
            leaving = [copy for copy in leaving if copy not in self._arrived]
            due = [(n, d) for n, d in wanted if last[d] == phase and n.op is not Ops.COPY]
            due += map(_source_of, leaving)
            for device, last_phase in last.items():
                if values := [node for node, where in dict.fromkeys(due) if where == device]:
                    add = self._add_mesh_run if MESH_JOINER in device else self._add_run
                    add(values, device, is_last=phase == last_phase)
            for copy in leaving:
                self._add_copy(copy)
        slots = tuple(self._slots[placed] for placed in wanted)
        steps = (*self._allocations(set(slots)), *self._steps)
        return Plan(steps, self._free_slot, slots, tuple(sorted(self._overwritten)))

    def _add_copy(self, copy: UOp) -> None:
        node, device = _source_of(copy)
        source = node.arg.number if node.op is Ops.BUFFER else self._slots[node, device]
        if copy.arg.target == HOST:
            variable = UOp.variable(f"read{len(self._arrived)}", dtype=copy.dtype)
            self._arrived[copy] = variable
            self._steps.append(Read(registry.get_device(device), source, variable))
            return
        target_device = registry.get_device(copy.arg.target)
        require_dtypes([copy.dtype], target_device.name, target_device.describe(self._options))
        slot, name = self._free_slot, copy.arg.target
        self._free_slot += 1
        count = tensors.product(copy.shape)
        self._sizes.setdefault(name, {})[slot] = as_node(count * copy.dtype.itemsize)
        self._slots[copy, name] = slot
        buffer = tensors.buffer(slot, name, copy.dtype, count)
        self._arrived[copy] = tensors.reshape(buffer, copy.shape)
        self._steps.append(Copy(registry.get_device(device), source, target_device, slot))

    def _add_mesh_run(self, values: Sequence[UOp], name: str, is_last: bool) -> None:
        from uop.runtime.meshes import mesh_plans  # noqa: PLC0415

        passing = [x for x in values if (x, name) in self._flags and _always_passes(x)]
        self._slots.update({(flag, name): NO_SLOT for flag in passing})
        values = [value for value in values if value not in passing]
        graph = substitute(UOp.sink(*values), self._arrived)
        if self._options.verify:
            verify(graph, Stage.TENSOR)
        step = mesh_plans.step_for(name, graph, self._inputs if is_last else 0, self._free_slot)
        self._steps.append(step)
        self._slots.update(zip([(node, name) for node in values], step.outputs, strict=True))
        self._overwritten |= step.writable
        self._free_slot = max([self._free_slot, *(slot + 1 for slot in step.outputs)])

    def _add_run(self, values: Sequence[UOp], name: str, is_last: bool) -> None:
        device, options = registry.get_device(name), self._options
        context = PassContext(device.describe(options), options)
        graph = UOp.sink(*values)
        graph = substitute(graph, self._arrived) if self._arrived else graph
        nodes = graph.toposort()
        require_dtypes(dict.fromkeys(node.dtype for node in nodes), name, context.device)
        buffers = [node.arg for node in nodes if node.op is Ops.BUFFER]
        for buffer in buffers:
            if registry.get_device(buffer.device) is not device:
                raise DeviceError(
                    f"a value on {name!r} reads a buffer on {buffer.device!r}. Copy it there first."
                )
        if options.verify:
            verify(graph, Stage.TENSOR)
        writable = frozenset(slot for slot, _ in buffers if is_last and slot < self._inputs)
        graph = run_passes(Stage.TENSOR, graph, context)
        needed = {}
        for value, node in zip(values, graph.src, strict=True):
            if (value, name) in self._flags and _always_passes(node):
                self._slots[value, name] = NO_SLOT
            else:
                needed[value] = node
        if not needed:
            return
        values, graph = list(needed), graph.replace(src=needed.values())
        request = Request(graph, writable - self._read_by_meshes, self._free_slot)
        schedule = registry.get_scheduler(options.scheduler)(request, context)
        kernels = kernels_for(schedule.calls, device, context, self._disk, self._variables)
        if launches := [Launch(kernels[call.kernel], *call[1:]) for call in schedule.calls]:
            self._steps.append(Run(device, launches))
        self._slots.update(zip([(node, name) for node in values], schedule.outputs, strict=True))
        self._sizes.setdefault(name, {}).update(schedule.new_slots)
        self._overwritten |= schedule.overwritten
        self._free_slot = max([self._free_slot, *(slot + 1 for slot in schedule.new_slots)])

    def _allocations(self, outputs: set[int]) -> list[Step]:
        """They all come first, so that a `MemoryError` finds nothing written."""
        return [
            Allocate(
                registry.get_device(device),
                {slot: size for slot, size in sizes.items() if slot in outputs},
                {slot: size for slot, size in sizes.items() if slot not in outputs},
            )
            for device, sizes in self._sizes.items()
        ]


def _names_a_mesh(outputs: Sequence[UOp], devices: Sequence[str]) -> bool:
    return any(MESH_JOINER in device for device in devices) or any(
        node.op is Ops.SHARD or (node.op is Ops.BUFFER and MESH_JOINER in node.arg.device)
        for node in UOp.sink(*outputs).toposort()
    )


def _always_passes(flag: UOp) -> bool:
    while flag.op in (Ops.RESHAPE, Ops.EXPAND):
        flag = flag.src[0]
    return flag.op is Ops.CONST and bool(flag.arg) == flag.dtype.is_bool


def _source_of(copy: UOp) -> Placed:
    return unshaped(copy.src[0]), copy.arg.source


def _phases(outputs: Sequence[UOp]) -> dict[UOp, int]:
    phases: dict[UOp, int] = {}
    for node in UOp.sink(*outputs).toposort():
        phases[node] = max([phases[s] for s in node.src], default=0) + (node.op is Ops.COPY)
    return phases
