"""The part of a plan that runs on a mesh. Only a graph that names a mesh imports this.

How the work is divided depends on how the inputs are split, which their memory says at run time. So
the plan has one step for a mesh, and the partitioner's runner compiles when it has seen them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from uop.ir.args import Transfer
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.rewrite import transform
from uop.ir.tensors import unshaped
from uop.plugins import registry
from uop.runtime.device import MESH_JOINER, MESH_RUNS, different_meshes
from uop.runtime.meshes.mesh import Mesh, Shards, mesh_name, mesh_of
from uop.runtime.running.plan import DEVICES_IN_USE, Frame, Step

Partitioner = Callable[[Mesh, UOp, frozenset[int]], Callable[[Frame], Sequence[Shards]]]
"""From a mesh, a `SINK` of tensors and the slots that it may overwrite, to what computes them."""


class OnMesh(Step):
    """Computes a graph into slots. One that is also `writable` has its shards replaced."""

    def __init__(
        self, name: str, graph: UOp, outputs: Sequence[int], writable: frozenset[int]
    ) -> None:
        self.device, self.graph = mesh_of(name), graph
        self.outputs, self.writable = outputs, writable
        self._run = registry.get_partitioner()(self.device, graph, writable)

    def perform(self, frame: Frame) -> None:
        DEVICES_IN_USE[self.device.name] = self.device
        MESH_RUNS.set(MESH_RUNS.get() + 1)
        for slot, shards in zip(self.outputs, self._run(frame), strict=True):
            if slot in self.writable:
                old = frame.memories[slot]
                old.parts, old.split = shards.parts, shards.split
            else:
                frame.memories[slot] = shards
        frame.last_write = self


def step_for(name: str, graph: UOp, inputs: int, first_free_slot: int) -> OnMesh:
    """An update of one of the first `inputs` slots keeps that slot."""
    outputs: list[int] = []
    for node in graph.src:
        base = _updated_buffer(node)
        slot = base.arg.number if base is not None and base.arg.device == name else inputs
        if slot >= inputs or slot in outputs:
            slot, first_free_slot = first_free_slot, first_free_slot + 1
        outputs.append(slot)
    writable = frozenset(slot for slot in outputs if slot < inputs)
    return OnMesh(name, graph, outputs, writable)


def _updated_buffer(output: UOp) -> UOp | None:
    node = output = unshaped(output)
    while node.op in Group.UPDATE or node.op is Ops.RESULT:
        node = unshaped(node.src[0].src[node.arg] if node.op is Ops.RESULT else node.src[0])
    return node if node.op is Ops.BUFFER and node is not output else None


def with_copies_from_meshes(outputs: Sequence[UOp], devices: Sequence[str]) -> list[UOp]:
    """A value that reads sharded data is computed on the mesh, and copied if wanted elsewhere.

    The gradient of an unsharded tensor that met a sharded one is such a value.
    """
    meshes: dict[UOp, str] = {}

    def brought(node: UOp, mesh: str | None, device: str) -> UOp:
        if mesh is None or mesh == device:
            return node
        return UOp(Ops.COPY, node.dtype, (node,), Transfer(mesh, device))

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is Ops.SINK:
            return UOp.sink(*map(brought, src, map(meshes.get, node.src), devices))
        if node.op is Ops.COPY:
            if MESH_JOINER in node.arg.target:
                meshes[node] = node.arg.target
            return node.replace(src=[brought(src[0], meshes.get(node.src[0]), node.arg.source)])
        found = {meshes[source] for source in node.src if source in meshes}
        if node.op is Ops.BUFFER and MESH_JOINER in node.arg.device:
            found.add(node.arg.device)
        elif node.op is Ops.SHARD and node.arg is not None:
            meshes[node] = mesh_name(node.arg.devices)
            return node.replace(src=[brought(src[0], meshes.get(node.src[0]), meshes[node])])
        if len(found) > 1:
            raise different_meshes(*sorted(found)[:2])
        if found:
            meshes[node] = found.pop()
        return None

    return list(transform(UOp.sink(*outputs), rebuild).src)


def read_by_meshes(outputs: Sequence[UOp], devices: Sequence[str]) -> set[int]:
    """The slots of the buffers under any value that a mesh computes."""
    roots = [node for node, device in zip(outputs, devices, strict=True) if MESH_JOINER in device]
    copies = [node for node in UOp.sink(*outputs).toposort() if node.op is Ops.COPY]
    roots += [node.src[0] for node in copies if MESH_JOINER in node.arg.source]
    return {node.arg.number for node in UOp.sink(*roots).toposort() if node.op is Ops.BUFFER}
