"""The methods that place a tensor on several devices, and say where it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Self

from uop.ir import Ops, Placement, Transfer, UOp
from uop.ir.tensors import unshaped
from uop.ranks import world
from uop.runtime.device import MESH_JOINER
from uop.runtime.running.buffers import duplicate
from uop.runtime.storage import Storage
from uop_tensor import shapes, views
from uop_tensor.cells import new_cell
from uop_tensor.host import fresh_cell
from uop_tensor.reading import Reading

if TYPE_CHECKING:
    from uop.runtime.meshes.mesh import Mesh


def mesh_over(devices: Sequence[str] | str) -> Mesh:
    from uop.runtime.meshes.mesh import mesh_of  # noqa: PLC0415 - unsharded programs never load it

    return mesh_of(devices)


def axis_for(name: str, axes: Mapping[str, int | None]) -> int | None:
    """That of the first pattern which a name matches, as the shell matches files."""
    return next((axis for pattern, axis in axes.items() if fnmatchcase(name, pattern)), None)


class Sharding(Reading):
    __slots__ = ()

    def shard(self, devices: Sequence[str] | None = None, axis: int | None = None) -> Self:
        """A copy that is split along an axis over devices or, with no axis, held by each.

        By default, the devices are those that it is sharded over, or else one for each rank.
        """
        cell = self._cell.current()
        is_sharded = MESH_JOINER in cell.device
        if devices is None:
            devices = cell.device if is_sharded else world().devices(cell.device.partition(":")[0])
        mesh = mesh_over(devices)
        x = views.apply(cell.operand, self._view)
        axis = None if axis is None else shapes.parse_axis(axis, x.shape, "shard")
        if is_sharded and cell.device != mesh.name:
            x = UOp(Ops.COPY, x.dtype, (x,), Transfer(cell.device, mesh.home.name))
        x = UOp(Ops.SHARD, x.dtype, (x,), Placement(mesh.names, axis))
        return self._over(new_cell(x, mesh.name, (cell,)), ())

    def _in_memory(self, action: str) -> UOp:
        cell = self._cell.stored(action)
        version = cell.storage.realized()
        return Storage(views.apply(version, self._view), cell.device).realized()

    @property
    def placement(self) -> Placement | None:
        """Its devices and the axis that is split, or `None` if it is not sharded. This computes it.

        The axis is `None` if each device has all of it. After a reshape that merges the axis which
        was split into the one before, it is the merged axis.
        """
        if MESH_JOINER not in self._cell.device:
            return None
        version = self._in_memory("placement")
        split = unshaped(version).payload.filled().split
        axis = None if split is None else split.axis_in(shapes.shown(self._dims))
        return Placement(mesh_over(self._cell.device).names, axis)

    def shards(self) -> dict[int, Self]:
        """A copy of each part that this process holds, by its place in the list of devices."""
        if MESH_JOINER not in self._cell.device:
            return {0: self._over(new_cell(self._in_memory("shards()"), self._cell.device), ())}
        version, shape = self._in_memory("shards()"), shapes.shown(self._dims)
        memory, found = unshaped(version).payload.checked(), {}
        for member, device in mesh_over(self._cell.device).transport.local.items():
            own = shape if memory.split is None else memory.split.part_shape(member, shape)
            part = duplicate(memory.parts[member], device)
            storage = Storage.from_memory(part, version.dtype, own, device.name)
            found[member] = self._over(fresh_cell(storage), ())
        return found
